"""Which hooks and checks are given a Fabric `Connection`, and which the host's name."""

import fabric
import pytest

import fabroll
from fabroll.model import events
from tests.unit.library.public_world import HOSTS, M1, M2, M3, NEVER
from tests.unit.roll.helpers import codes, ending

HOOKS = ["before_host", "drain_command", "while_drained", "restore_command", "after_host"]


@pytest.fixture(params=[fabroll.with_connection, fabric.task], ids=["with_connection", "task"])
def mark(request):
    return request.param


def test_each_hook_gets_a_connection_to_its_host_for_as_long_as_it_runs(world, mark):
    calls = []

    def hook(name):
        def record(c):
            calls.append((c.host, name, isinstance(c, fabric.Connection), len(world.open_connections)))

        return mark(record)

    assert world.reboot(**{name: hook(name) for name in HOOKS}).done == HOSTS
    assert calls == [(host, name, True, 1) for host in HOSTS for name in HOOKS]
    assert world.open_connections == []


def test_a_leader_check_decides_who_is_last(world, mark):
    assert world.reboot(leader_command=mark(lambda c: c.host == M1)).done == [M2, M3, M1]


def test_a_health_check_is_asked_again_after_the_reboot(world, mark):
    world[M2].faults.returns_sick = True

    result = world.reboot(health_command=mark(lambda c: world[c.host].is_healthy))

    assert ending(result) == (3, [M1], [M2], [M3])


def test_a_check_whose_connection_fails_while_the_host_returns_is_asked_again(world, mark):
    failures = []

    def is_healthy(c):
        if not world[c.host].is_healthy:
            failures.append(c.host)
            raise ConnectionResetError
        return True

    assert world.reboot(health_command=mark(is_healthy)).done == HOSTS
    assert (set(failures), world.open_connections) == (set(HOSTS), [])


def test_a_check_runs_in_a_dry_run_and_a_hook_does_not(world, mark):
    checked, hooked = set(), []
    check = mark(lambda c: checked.add(c.host) or True)
    hooks = dict.fromkeys(HOOKS, mark(lambda c: hooked.append(c.host)))

    assert world.reboot(dry_run=True, health_command=check, **hooks).outcome == "dry-run"
    assert (checked, hooked) == (set(HOSTS), [])


def test_a_check_that_raises_counts_as_unsafe(world, mark):
    result = world.reboot(health_command=mark(lambda c: 1 / 0))

    assert (result.outcome, codes(result), world.changes) == ("refused", {"peer-not-ready"}, [])


def test_a_hook_that_raises_is_named_and_its_connection_is_closed(world, mark):
    result = world.reboot(while_drained=mark(lambda c: 1 / 0))

    assert (result.failed, world.restarts(), world.open_connections) == ([M1], NEVER, [])
    assert "while_drained raised ZeroDivisionError" in result.reason


def test_a_resume_needs_it_again(world, mark):
    called = []
    hook = mark(lambda c: called.append(c.host))
    world.killed_at(events.Restarted, {"after_host": hook})

    with pytest.raises(fabroll.UsageError, match="Python function as after_host"):
        world.resume()

    assert (world.resume(after_host=hook).done, called) == (HOSTS, HOSTS)


def test_an_unmarked_function_gets_the_name_whatever_it_calls_its_parameter(world):
    given, connected = [], []

    def hook(c: fabric.Connection):
        given.append((c, len(world.open_connections)))

    world.reboot(before_host=hook, after_host=fabroll.with_connection(lambda c: connected.append(c.host)))

    assert (given, connected) == ([(host, 0) for host in HOSTS], HOSTS)


def test_a_marked_function_can_still_be_called_and_keeps_its_name():
    @fabroll.with_connection
    def host_of(c):
        """Its help."""
        return c.host

    assert (host_of(fabric.Connection(M1)), host_of.__name__, host_of.__doc__) == (M1, "host_of", "Its help.")


def test_a_method_can_be_marked_where_it_is_defined(world):
    class Deploy:
        def __init__(self):
            self.warmed = []

        @fabroll.with_connection
        def warm_up(self, c):
            self.warmed.append(c.host)

    deploy = Deploy()

    assert (world.reboot(after_host=deploy.warm_up).reason, deploy.warmed) == ("", HOSTS)
