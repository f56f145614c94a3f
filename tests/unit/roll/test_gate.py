"""When the gate looks, and how much it asks."""

from functools import partial

import pytest

from fabroll.extension.cluster_type import ClusterType
from fabroll.model import events
from fabroll.model.cluster import BALANCER
from fabroll.model.errors import Failed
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


def undo_the_drain_in_the_second_gate(world, pool, meanwhile):
    """As a reload of the balancer would. Draining again takes 20 s, and `meanwhile` happens after 5."""

    def reload():
        pool.idle_at.pop("m1")
        pool.seconds_to_drain = 20
        world.clock.after(5, meanwhile)

    pool.seconds_to_drain = 2
    return lambda event: (
        isinstance(event, events.StepStarted)
        and [it.step for it in world.heard(events.StepStarted)] == ["gate", "drain", "gate"]
        and reload()
    )


def test_a_peer_that_fails_while_the_host_is_drained_again_is_seen(plain):
    reloading = undo_the_drain_in_the_second_gate(plain, plain.add_pool(plain.hosts), plain["m2"].fall_sick)

    result = reboot(plain, health_command="check-health", listeners=[reloading])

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

    reloading = undo_the_drain_in_the_second_gate(
        plain, plain.add_pool(plain.hosts), lambda: overruled.append(True)
    )

    result = reboot(plain, health_command="check-health", listeners=[reloading], cluster_types=[Early])

    assert (result.reason, plain.restarts()) == ("m1: its standby was lifted", NEVER)


def test_the_drain_is_checked_last_however_slow_the_checks_are(plain, mocker):
    pool, calls = plain.add_pool(plain.hosts), []
    pool.seconds_to_drain = 2
    hold = PoolType.hold

    def slow_hold(cluster, turn):
        calls.append("hold")
        plain.clock.advance(1.5)
        hold(cluster, turn)

    mocker.patch.object(PoolType, "hold", slow_hold)
    mocker.patch.object(PoolType, "may_leave", side_effect=lambda hosts: calls.append("gate") or [])
    plain.when(events.Restarting, lambda: calls.append("restart"))

    assert reboot(plain, health_command="check-health", stop_after=1).done == ["m1"]
    assert calls[: calls.index("restart")][-3:] == ["hold", "gate", "hold"]


def test_a_drain_that_is_undone_again_and_again_ends_the_turn(plain):
    pool = plain.add_pool(plain.hosts)
    pool.seconds_to_drain = 2

    def reload_in_each_gate(event):
        if isinstance(event, events.StepStarted) and event.step == "gate":
            pool.idle_at.pop("m1", None)

    result = reboot(plain, listeners=[reload_in_each_gate])

    assert ("undone 5 times" in result.reason, plain.restarts(), plain.out_of_service()) == (True, NEVER, [])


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
