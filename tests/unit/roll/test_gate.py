"""When the gate looks, and how much it asks."""

import itertools
import random
from functools import partial

import pytest

from fabroll.extension import Change, ClusterType, Code, Rule, UnitRestart
from fabroll.hosts.parallel import Check, fresh_findings
from fabroll.model import events
from fabroll.model.cluster import BALANCER
from fabroll.model.commands import Output
from fabroll.model.errors import Failed, Unreachable
from fabroll.roll.turn import Changes
from tests.simulation.cluster_types import PoolType
from tests.unit.roll.helpers import NEVER, ONCE_EACH, codes, reboot


def test_clusters_that_share_a_peer_ask_it_once_in_a_gate(world):
    marks = []
    for step in ("gate", "drain"):
        world.when(events.StepStarted, lambda: marks.append(len(world.commands)), step=step)

    reboot(world, health_command="check-health", stop_after=1)

    asked = world.commands[marks[0] : marks[1]]
    assert (asked.count(("m2", "system")), asked.count(("m3", "system"))) == (1, 1)


def test_the_gate_looks_again_after_however_quick_a_before_host(world):
    result = reboot(world, before_host=lambda host: setattr(world["m3"], "shutdown_scheduled", True))

    assert (codes(result), world.restarts()) == ({"peer-leaving"}, NEVER)


def test_the_drain_is_looked_at_again_before_each_unit(plain):
    pool, states = plain.add_pool(plain.hosts), []
    plain["m1"].seconds_to_stop = plain["m1"].seconds_to_start = 0.1
    plain.when(events.Restarted, lambda: pool.idle_at.pop("m1"), host="m1", service="sidecar")
    plain.when(events.Restarting, lambda: states.append(plain.out_of_service()), host="m1", service="app")

    assert (plain.roll(units="sidecar,app", health_command="check-health").outcome, states) == (
        "done",
        [["m1"]],
    )


def reload_just_before_the_restart(world, pool, meanwhile):
    """The balancer forgets the drain. Draining again takes 20 s, and `meanwhile` happens after 5."""

    def reload():
        pool.idle_at.pop("m1")
        pool.seconds_to_drain = 20
        world.clock.after(5, meanwhile)

    world.when(events.Restarting, reload)


def test_a_peer_that_fails_while_the_host_is_drained_again_is_seen(plain):
    reload_just_before_the_restart(plain, plain.add_pool(plain.hosts), plain["m2"].fall_sick)

    result = reboot(plain, health_command="check-health")

    assert (codes(result), plain.restarts()) == ({"peer-not-ready"}, NEVER)


def test_another_clusters_hold_is_asked_again_after_the_balancer_has_waited(plain):
    overruled = []

    class Early(ClusterType):
        name, members, layer = "early", plain.hosts, BALANCER - 1  # So that it has answered by then.

        @classmethod
        def discover(cls, survey, found):
            return [cls()]

        def hold(self, turn):
            if overruled:
                raise Failed("its standby was lifted")

    reload_just_before_the_restart(plain, plain.add_pool(plain.hosts), lambda: overruled.append(True))

    result = reboot(plain, health_command="check-health", cluster_types=[Early])

    assert (result.reason, plain.restarts()) == ("m1: its standby was lifted", NEVER)


@pytest.mark.parametrize("slow", ["hold", "may_leave"])
def test_neither_the_drain_nor_the_verdict_grows_old_while_the_other_is_slow(plain, mocker, slow):
    plain.add_pool(plain.hosts)
    answered_at, ages = {}, []

    def timed(name, method):
        def call(*arguments):
            plain.clock.advance(4 if name == slow else 0)
            answered_at[name] = plain.clock.now
            return method(*arguments)

        return call

    def on_event(event):
        if isinstance(event, events.Changing) and event.made.change.summary.startswith("fabroll reboots "):
            ages.extend(plain.clock.now - at for at in answered_at.values())

    for name in ("hold", "may_leave"):
        mocker.patch.object(PoolType, name, timed(name, getattr(PoolType, name)))

    assert reboot(plain, health_command="check-health", stop_after=1, listeners=[on_event]).done == ["m1"]
    assert (len(ages), max(ages) < 1) == (2, True)


def test_a_drain_that_is_undone_again_and_again_ends_the_turn(plain, mocker):
    pool, hold = plain.add_pool(plain.hosts), PoolType.hold
    mocker.patch.object(PoolType, "hold", lambda *arguments: (pool.idle_at.pop("m1"), hold(*arguments)))

    result = reboot(plain)

    assert ("drain of m1 5 times in a row" in result.reason, plain.restarts(), plain.out_of_service()) == (
        True,
        NEVER,
        [],
    )


@pytest.mark.parametrize(
    "refusal", [Output(1, "", "Permission denied"), Unreachable("lb", "Permission denied")]
)
def test_a_host_that_serves_again_and_cannot_be_drained_is_not_restarted(plain, refusal):
    pool = plain.add_pool(plain.hosts)

    def reload():
        pool.idle_at.clear()
        plain["lb"].faults.broken["pool drain"] = refusal
        plain.clock.advance(6)

    plain.when(events.Restarting, reload)
    result = reboot(plain, health_command="check-health")

    assert (result.exit_status, "Permission denied" in result.reason, plain.restarts()) == (3, True, NEVER)


def test_a_drain_that_cannot_be_made_again_during_the_reboot_is_told_once(plain):
    pool = plain.add_pool(plain.hosts)
    plain["m1"].seconds_off = 10

    def reload():
        pool.idle_at.clear()
        plain["lb"].faults.broken["pool drain"] = Output(1, "", "Permission denied")

    plain.when(events.StepStarted, reload, step="prove")
    reboot(plain, health_command="check-health", stop_after=1)

    assert ["Permission denied" in note.text for note in plain.heard(events.Noted)] == [True]


def test_each_unit_passes_the_gate_however_quickly_the_one_before_restarted(world):
    world["m1"].seconds_to_stop = world["m1"].seconds_to_start = world["m1"].seconds_to_warm_up = 0.1
    world.when(events.Restarted, world["m2"].fall_sick, service="app")

    result = world.roll(units="app,sidecar")

    assert (result.exit_status, world.restarts("sidecar"), world.out_of_service()) == (3, NEVER, [])
    world["m2"].mend()
    assert world.roll(resume=True).outcome == "done"
    assert world.restarts("app") == world.restarts("sidecar") == ONCE_EACH


def make_app_slow(world, monkeypatch, seconds):
    """As a master's API: the next unit is restarted only once this one can be used."""

    def await_usable(unit, turn):
        usable_at = world.clock.now + seconds * (unit.name == "app")
        turn.wait("the app", lambda: None if world.clock.now >= usable_at else "it is starting")

    monkeypatch.setattr(UnitRestart, "await_usable", await_usable, raising=False)


@pytest.mark.parametrize(("seconds", "asked_after"), [(0.3, 1), (2, 0)])
def test_the_gate_is_asked_during_a_long_wait_for_a_unit_and_otherwise_after_it(
    world, monkeypatch, seconds, asked_after
):
    make_app_slow(world, monkeypatch, seconds)
    marks = []
    world.when(events.Restarted, lambda: marks.append(len(world.commands)), service="app")
    world.when(events.Restarted, lambda: marks.append(len(world.commands)), service="sidecar")

    assert world.roll(units="app,sidecar", stop_after=1).done == ["m1"]
    assert world.commands[marks[0] : marks[1]].count(("m2", "system")) == asked_after


@pytest.mark.parametrize("seconds", [0.3, 0.8, 2, 30])
def test_a_peer_that_fails_during_the_wait_for_a_unit_stops_the_next(world, monkeypatch, seconds):
    make_app_slow(world, monkeypatch, seconds)
    fails_after = max(0, seconds - 1)  # No answer may be older than a second.
    world.when(events.Waiting, lambda: world.clock.after(fails_after, world["m2"].fall_sick), what="the app")

    result = world.roll(units="app,sidecar")

    assert (result.exit_status, world.restarts("sidecar"), world.out_of_service()) == (3, NEVER, [])


def test_a_peer_that_is_unhealthy_only_during_the_wait_for_a_unit_stops_nothing(world, monkeypatch):
    make_app_slow(world, monkeypatch, 30)
    world.when(events.Waiting, world["m2"].fall_sick, what="the app")
    world.when(events.Restarted, world["m2"].mend, service="app")

    assert (world.roll(units="app,sidecar").outcome, world.restarts("sidecar")) == ("done", ONCE_EACH)


def test_a_peer_that_fails_while_the_balancer_drains_keeps_the_host_in_the_quorum(world):
    world.pools[0].seconds_to_drain = 20
    world.when(events.StepStarted, lambda: world.clock.after(5, world["m2"].fall_sick), step="drain")

    assert reboot(world).exit_status == 3
    assert [name for _, name in world.cluster_changes()] == ["pool drain", "pool enable"]


@pytest.mark.parametrize("always", [True, False], ids=["always slow", "slow once"])
@pytest.mark.parametrize("cluster", ["quorum", "none"])
def test_a_peer_that_fails_during_another_peers_slow_check_is_seen(plain, cluster, always):
    if cluster == "quorum":
        plain.add_quorum(plain.hosts).leader = "m3"
    is_slow = []

    def health(host):
        if host == "m3" and is_slow:
            plain.clock.after(5, plain["m2"].fall_sick)
            plain.clock.advance(15)
            is_slow[:] = [True] * always
        return cluster == "quorum" or plain[host].is_healthy

    plain.when(events.HostStarted, lambda: is_slow.append(True))

    assert (reboot(plain, health_command=health).exit_status, plain.restarts()) == (2, NEVER)


@pytest.mark.parametrize("seed", range(10))
def test_checks_that_are_always_slow_only_delay_the_roll(world, seed):
    dice = random.Random(seed)
    seconds = {host: dice.choice([0, 0.7, 1.5, 4, 9, 15]) for host in world.hosts}

    def health(host):
        world.clock.advance(seconds[host] * dice.uniform(0.9, 1.1))
        return world[host].is_healthy

    assert reboot(world, health_command=health, timeout=300).outcome == "done"


def test_a_peer_that_fails_while_the_journal_is_slow_to_write_is_seen(world):
    def stall(event):
        if isinstance(event, events.Changing) and event.made.change.summary.startswith("fabroll reboots "):
            world["m2"].fall_sick()
            world.clock.advance(10)

    assert (reboot(world, listeners=[stall]).exit_status, world.restarts()) == (3, NEVER)


def test_a_check_that_stalls_for_longer_each_time_gives_no_verdict(plain):
    askings = itertools.count()

    def stalls():
        plain.clock.advance(5 * 3 ** next(askings))
        return []

    with plain.command():
        findings = fresh_findings([Check(stalls)])

    assert [finding.code for finding in findings] == ["unreadable"]


@pytest.mark.parametrize("flags", [{"mode": "system"}, {"mode": "services", "units": "app"}], ids=str)
def test_a_peer_that_dies_after_the_gate_and_holds_up_the_lock_keeps_the_host_in_service(plain, flags):
    plain.add_pool(plain.hosts)

    def die():
        plain["m2"].fall_sick()
        plain.clock.advance(30)  # As long as it might take to give up on its copy of the lock.

    plain.when(events.Restarting, die)
    result = reboot(plain, health_command="check-health", **flags)
    restarts = partial(plain.restarts, flags.get("units", "system"))

    assert (codes(result), restarts(), plain.out_of_service()) == ({"peer-not-ready"}, NEVER, [])
    plain["m2"].mend()
    assert (plain.roll(resume=True).outcome, restarts()) == ("done", ONCE_EACH)


def test_a_peer_that_dies_and_holds_up_the_lock_before_the_drain_keeps_the_host_in_service(plain, mocker):
    plain.add_pool(plain.hosts)
    confirm = Changes.confirm_lock

    def stall(changes, host):
        plain["m2"].fall_sick()
        plain.clock.advance(30)
        confirm(changes, host)

    mocker.patch.object(Changes, "confirm_lock", stall)
    result = reboot(plain, health_command="check-health")

    assert ("peer-not-ready" in codes(result), plain.heard(events.Changing)) == (True, [])


def test_slow_checks_are_renewed_together(plain):
    asked = []

    def slow(name):
        asked.append(name)
        plain.clock.advance(2)
        return []

    with plain.command():
        checks = [Check(partial(slow, name)) for name in "ab"]
        assert fresh_findings(checks) == fresh_findings(checks) == []

    assert asked == list("abab")


def test_a_peer_may_stumble_in_a_check_that_is_slower_than_the_grace(plain):
    stumbles = []

    def health(host):
        plain.clock.advance(6)
        return not (host == "m2" and stumbles and stumbles.pop())

    plain.when(events.HostStarted, lambda: stumbles.append(True), host="m1")

    assert (reboot(plain, health_command=health, timeout=300).outcome, stumbles) == ("done", [])


def test_a_function_does_not_patch_once_the_lock_is_lost(plain):
    patched = []
    plain.when(events.HostStarted, lambda: [it.files.clear() for it in plain.machines.values()], host="m2")

    result = reboot(plain, while_drained=patched.append, health_command="check-health")

    assert (patched, codes(result)) == (["m1"], {"lock-lost"})


class MoveCode(Code):
    MID_MOVE = Rule("Finish the move.")
    AT_WORK = Rule("Wait.", passing=True)


class Everyone(ClusterType):
    name = "everyone"

    def __init__(self, members):
        self.members = members

    @classmethod
    def discover(cls, survey, found):
        return [cls(survey.members)]


def test_a_hand_over_is_not_stopped_half_way_by_its_own_first_step(plain):
    moving = []

    class TwoSteps(Everyone):
        def may_leave(self, hosts):
            return [MoveCode.MID_MOVE.finding(None, "nobody leads")] if moving else []

        def hand_over(self, turn):
            moving.append(turn.apply(Change("demote", (turn.host,), ("true",))))
            plain.clock.advance(5)
            turn.apply(Change("promote", (turn.host,), ("true",)))
            moving.clear()

    assert reboot(plain, cluster_types=[TwoSteps]).outcome == "done"


def test_a_drain_is_not_sent_if_the_lock_goes_while_it_waits_at_the_gate(plain):
    busy_until = [0]

    class Busy(Everyone):
        def may_leave(self, hosts):
            return [MoveCode.AT_WORK.finding(None, "it is busy")] if plain.clock.now < busy_until[0] else []

        def drain(self, turn):
            plain.clock.advance(5)
            busy_until[0] = plain.clock.now + 20
            turn.apply(Change("it is drained", (turn.host,), ("true",), ("true",)))

    plain.when(events.Waiting, lambda: [it.files.clear() for it in plain.machines.values()])
    result = reboot(plain, cluster_types=[Busy], timeout=60)

    assert ("lock-lost" in codes(result), plain.heard(events.Changing)) == (True, [])
