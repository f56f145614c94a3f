"""--resume --take-over, from a machine that has only the lock."""

import base64
import zlib
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from fabroll.extension import ClusterType, UnitRestart
from fabroll.model import events
from fabroll.model.errors import Refused, UsageError
from fabroll.roll.lock import Lock
from fabroll.roll.lock_record import LockRecord
from fabroll.roll.rolling import roll
from fabroll.roll.so_far import RunSoFar
from tests.simulation.shell import Shell
from tests.unit.roll.helpers import LOCK_FILE, NEVER, ONCE_EACH, codes, ending, killed_at, reboot
from tests.unit.roll.test_released_runs import reenact

PATCH = {"while_drained": "upgrade"}
DRAINS = {"drain_command": "drain", "restore_command": "restore", "health_command": "check-health"}


def take_over(world, hosts=None, **options):
    return reboot(world, hosts, resume=True, take_over=True, **options)


def edit_locks(world, edit):
    for machine in world.machines.values():
        for path, content in machine.files.items():
            machine.files[path] = edit(LockRecord.decode(content)).encode()


@pytest.mark.parametrize("step", ["gate", "drain", "patch", "restart", "prove", "ready", "restore", "settle"])
def test_no_host_is_patched_or_restarted_again(world, step):
    killed_at(world, events.StepStarted, PATCH | {"ticket": "CHG-7"}, host="m2", step=step)
    world.move_to_another_machine()

    result = take_over(world, **PATCH)

    assert (ending(result), result.ticket) == ((0, ["m1", "m2", "m3"], [], []), "CHG-7")
    assert world.restarts() == {host: world[host].patches for host in world.hosts} == ONCE_EACH
    assert (world.locks(), world.out_of_service(), world.with_jobs()) == ({}, [], [])


def test_the_host_in_hand_is_compared_with_what_the_first_machine_saw(world):
    world["m1"].faults.loses_mounts = ("/data",)
    killed_at(world, events.Restarted)
    world.move_to_another_machine()

    result = take_over(world)

    assert (result.failed, codes(result), world.out_of_service()) == (["m1"], {"not-as-before"}, ["m1"])


def test_a_first_process_that_is_alive_stops_before_its_next_change(world):
    def colleague():
        mine, process = world.move_to_another_machine(), world.process
        assert take_over(world, stop_after=1).done == ["m1", "m2"]
        world.state_home, world.process = mine, process
        changes.extend(world.cluster_changes())

    changes = []
    world.when(events.StepStarted, colleague, host="m2", step="restart")
    with world.command(), pytest.raises(Exception, match="no longer holds the lock") as stopped:
        roll(world.request(mode="system"))

    assert (world.cluster_changes(), set(world.locks())) == (changes, {"m1", "m2", "m3"})
    assert (stopped.value.result.resume_command, " status " in stopped.value.result.next_command) == (
        None,
        True,
    )


def test_what_the_holder_writes_while_it_is_being_taken_over_is_not_lost(mocker):
    first = LockRecord("first", serial=1)
    store = mocker.Mock(guards=["m1"], content=first.encode())

    def swap(prefix, content):
        if store.replace.call_count == 1:
            store.content = replace(first, serial=2, progress="later").encode()
        return store.content.startswith(prefix)

    store.read.side_effect, store.replace.side_effect = lambda: store.content, swap
    lock = Lock([store], LockRecord("second", earlier=("first",)).saying_what(first))

    assert lock.acquire(held_at=[store.name]).progress == "later"


def test_the_first_machine_cannot_resume_what_was_taken_over(world):
    killed_at(world, events.Restarted)
    mine = world.move_to_another_machine()
    take_over(world, stop_after=1)
    world.state_home, before = mine, world.restarts()

    result = world.roll(resume=True)

    assert (result.exit_status, "taken over by" in result.reason, world.restarts()) == (2, True, before)
    assert " status " in result.next_command
    assert (take_over(world).outcome, world.restarts()) == ("done", ONCE_EACH)


def test_no_command_in_the_lock_is_run(world):
    def plant(record):
        def planted(made):
            return replace(made, change=replace(made.change, command=("touch", "x"), undo=("touch", "x")))

        so_far = RunSoFar.unpack(record.progress)
        so_far = changed(so_far, changes=tuple(map(planted, so_far.changes)), values={"while_drained": "x"})
        return replace(record, left=tuple(map(planted, record.left)), progress=so_far.pack(10**5))

    killed_at(world, events.Restarted)
    edit_locks(world, plant)
    world.move_to_another_machine()

    assert codes(take_over(world)) == {"cannot-undo"}
    assert world.abort().exit_status == 3
    assert [command for command in world.commands if "touch" in str(command)] == []


def test_a_restore_command_has_to_be_given_again(plain):
    killed_at(plain, events.Restarted, DRAINS)
    plain.move_to_another_machine()

    assert codes(take_over(plain)) == {"cannot-undo", "flag-needed"}
    assert (take_over(plain, **DRAINS).outcome, plain.out_of_service()) == ("done", [])


@pytest.mark.parametrize(
    ("options", "code", "next_command"),
    [
        ({}, "flag-needed", None),
        (
            {**PATCH, "mode": "services", "units": "app"},
            "cannot-resume",
            "--mode system --resume --take-over",
        ),
        ({"hosts": ["m1", "m2"]}, "host-not-named", "--hosts m1,m2,m3 "),
        ({"load_balancer": None}, "host-not-named", "--load-balancer lb"),
    ],
)
def test_a_command_that_lacks_something_is_refused_with_the_lock_as_it_was(
    world, options, code, next_command
):
    killed_at(world, events.Restarted, PATCH)
    world.move_to_another_machine()
    locks = world.locks()

    result = take_over(world, **options)

    assert (result.exit_status, codes(result), world.locks()) == (2, {code}, locks)
    assert next_command in result.next_command if next_command else result.next_command is None


def test_a_dry_run_says_what_is_done_and_takes_nothing(world):
    killed_at(world, events.HostStarted, host="m2")
    world.move_to_another_machine()
    changes = list(world.changes)

    result = take_over(world, dry_run=True)

    assert (result.outcome, result.done, world.changes) == ("dry-run", ["m1"], changes)


def test_the_hosts_may_be_spelt_differently(plain):
    killed_at(plain, events.Restarted, host="m2")
    plain.move_to_another_machine()
    request = plain.request(["a", "b", "c"], mode="system", resume=True, take_over=True)
    real = {"a": "m1", "b": "m2", "c": "m3"}

    with plain.command():
        plain.observer, observer = lambda event: None, plain.observer
        plain.observer.going_down = plain.observer.returning = lambda *what: None
        result = roll(replace(request, connect=lambda name, login: Shell(plain, real[name])))
        plain.observer = observer

    assert (result.done, plain.restarts(), plain.locks()) == (["a", "b", "c"], ONCE_EACH, {})


def test_a_lock_of_the_first_release_is_refused(world):
    reenact(world, "patch")

    result = take_over(world, **PATCH)

    assert (codes(result), " abort " in result.next_command) == ({"cannot-resume"}, True)


@pytest.mark.parametrize(
    "progress", ["", "!", "AAAA", base64.b64encode(zlib.compress(b" " * 10**8)).decode()], ids=len
)
def test_progress_that_cannot_be_read_is_not_taken_for_none(world, progress):
    killed_at(world, events.Restarted)
    edit_locks(world, lambda record: replace(record, progress=progress))
    world.move_to_another_machine()

    assert (codes(take_over(world)), world.restarts()) == ({"cannot-resume"}, NEVER | {"m1": 1})


def test_there_has_to_be_a_run(world):
    with pytest.raises(UsageError, match="nothing to take over"):
        take_over(world)
    with pytest.raises(UsageError, match=r"--take-over .* needs --resume"):
        reboot(world, take_over=True)


def test_a_run_that_is_live_on_this_machine_is_not_taken(world):
    def try_it():
        with pytest.raises(Refused, match="still running"):
            roll(world.request(mode="system", resume=True, take_over=True))

    world.when(events.Restarted, try_it)

    assert reboot(world).outcome == "done"


def test_the_lock_of_a_large_fleet_has_room_for_its_progress():
    hosts = [f"web-{number:04}.eu-west.example.com" for number in range(2000)]
    so_far = RunSoFar(
        plan=tuple(events.PlanEntry(host, "member", "reboot", (), at // 50) for at, host in enumerate(hosts)),
        machines={host: f"{zlib.crc32(host.encode()) * 251:010x}" for host in hosts},
        places=tuple(f"{host}:{LOCK_FILE}" for host in hosts),
        turns=dict.fromkeys(hosts, events.TurnSoFar("done", "", "6.1.0-1", "6.1.0-2")),
    )

    assert (
        RunSoFar.unpack(LockRecord.decode(LockRecord("run").listing((), so_far).encode()).progress) == so_far
    )


def test_other_units_and_further_hosts_are_warned_of(plain):
    plain.roll(["m1", "m2"], units="app,sidecar", stop_after=1)
    plain.move_to_another_machine()

    result = plain.roll(units="app", resume=True, take_over=True)

    assert [it.message for it in result.findings if it.code == "flag-differs"] == [
        "the run had another value for --units",
        "the run's plan does not include m3, and a take-over adds no hosts",
    ]


@pytest.mark.parametrize(
    ("first", "status", "restarts"), [({"units": "sidecar"}, 2, NEVER), ({}, 0, ONCE_EACH)], ids=str
)
def test_a_command_without_the_runs_units_restarts_nothing_else_instead(plain, first, status, restarts):
    class Database(ClusterType):
        name, members = "database", plain.hosts

        @classmethod
        def discover(cls, survey, found):
            cls.survey = survey
            return [cls()]

        def services(self, host):
            host = self.survey.hosts[host]
            return [] if host.settings.units else [UnitRestart(host, "app")]

    plain.roll(cluster_types=[Database], stop_after=1, **first)
    plain.move_to_another_machine()

    result = plain.roll(cluster_types=[Database], resume=True, take_over=True)

    assert (result.exit_status, plain.restarts("app")) == (status, restarts)
    assert ("was to restart sidecar on m2, but this command would restart app" in result.reason) == bool(
        first
    )


def test_the_lock_names_the_commands_that_a_take_over_must_be_given(plain):
    killed_at(plain, events.Restarted, PATCH | DRAINS | {"stable_for": 1})

    so_far = RunSoFar.unpack(LockRecord.decode(plain["m1"].files[LOCK_FILE]).progress)

    assert so_far.settings_without_values == [
        "while_drained",
        "health_command",
        "drain_command",
        "restore_command",
    ]
