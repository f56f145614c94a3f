"""A hook that did not run to its end is run again by the resume."""

from collections import Counter

import pytest

from tests.simulation import Killed
from tests.unit.library.public_world import HOSTS, M1, M2, M3, NEVER, ONCE_EACH

HOOKS = ["before_host", "drain_command", "while_drained", "restore_command", "after_host"]


@pytest.mark.parametrize("cut", [KeyboardInterrupt, Killed])
@pytest.mark.parametrize("cut_hook", HOOKS)
def test_a_function_is_called_again_and_each_host_reboots_once(world, cut_hook, cut):
    ended, cuts = Counter(), [cut]

    def hook(name):
        def call(host):
            if (name, host) == (cut_hook, M2) and cuts:
                raise cuts.pop()
            ended[name, host] += 1

        return call

    hooks = {name: hook(name) for name in HOOKS}
    with pytest.raises(cut):
        world.reboot(**hooks)
    assert ended[cut_hook, M2] == 0

    result = world.resume(**hooks)

    assert (result.done, world.restarts(), world.locks()) == (HOSTS, ONCE_EACH, {})
    assert [ended[cut_hook, host] for host in HOSTS] == [1, 1, 1]
    assert [ended["while_drained", M2], ended["after_host", M2]] == [1, 1]


def command_that_is_cut_off_once(tmp_path, signal, *, in_a_child=False):
    """It signals its own shell, the first time that it runs for the second host."""
    (tmp_path / M2).touch()
    kill = f"sh -c 'kill -{signal} $$' || exit" if in_a_child else f"kill -{signal} $$"
    return f"if rm $FABROLL_HOST 2>/dev/null; then {kill}; fi; echo $FABROLL_HOST >>log"


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
@pytest.mark.parametrize(("hook", "rebooted"), [("before_host", [M1]), ("after_host", [M1, M2])])
def test_a_command_that_a_signal_ended_is_run_again(world, tmp_path, hook, rebooted, signal):
    stopped = world.reboot(**{hook: command_that_is_cut_off_once(tmp_path, signal)})
    assert (stopped.done, stopped.untouched[-1]) == ([M1], M3)
    assert "--resume runs it again" in stopped.reason
    assert world.restarts() == NEVER | dict.fromkeys(rebooted, 1)

    assert world.command_line("rolling-restart", "--hosts", ",".join(HOSTS), "--resume") == 0
    assert ((tmp_path / "log").read_text().split(), world.restarts()) == (HOSTS, ONCE_EACH)


def test_a_command_is_run_again_if_its_shell_outlived_the_program_that_was_killed(world, tmp_path):
    world.reboot(after_host=command_that_is_cut_off_once(tmp_path, "KILL", in_a_child=True))

    assert world.resume().done == HOSTS
    assert (tmp_path / "log").read_text().split() == HOSTS


def test_an_after_host_that_failed_by_itself_is_not_run_again(world, tmp_path):
    world.reboot(after_host=f"echo $FABROLL_HOST >>log; [ $FABROLL_HOST != {M2} ]")

    assert world.resume().done == HOSTS
    assert (tmp_path / "log").read_text().split() == HOSTS
