"""How a turn with a patch ends, where the patch itself did not fail."""

import pytest

from fabroll.model import events
from fabroll.model.commands import Output
from tests.unit.roll.helpers import codes, ending, reboot


@pytest.mark.parametrize("flags", [{"mode": "services", "units": "app"}, {"only_if_needed": True}, {}])
def test_a_patch_that_exits_0_with_a_package_unfinished_stops_the_run(world, flags):
    world.state_after_patch = "half-configured"
    world["m1"].needs_reboot = world["m1"].patch_needs_reboot = False

    result = reboot(world, while_drained="upgrade | tee log", **flags)

    assert (ending(result), codes(result)) == ((3, [], ["m1"], ["m2", "m3"]), {"packages-unfinished"})
    assert world.out_of_service() == ["m1"]
    world.state_after_patch = "installed"
    assert (world.roll(resume=True).outcome, world["m1"].patches) == ("done", 1)


@pytest.mark.parametrize("is_function", [False, True])
def test_a_host_whose_patch_the_gate_holds_back_is_put_back(world, is_function):
    def let_a_peer_fail():
        world["m2"].fall_sick()
        world.clock.advance(5)

    world.when(events.PackagesListed, let_a_peer_fail)

    result = reboot(world, while_drained=(lambda host: world[host].patch()) if is_function else "upgrade")

    assert (result.exit_status, world["m1"].patches, world.out_of_service()) == (3, 0, [])


def test_a_host_that_is_patched_and_not_rebooted_counts_for_stop_after(world):
    for host in world.hosts:
        world[host].needs_reboot = world[host].patch_needs_reboot = False

    result = reboot(world, while_drained="upgrade", only_if_needed=True, stop_after=1)

    assert (result.outcome, [world[host].patches for host in world.hosts]) == ("paused", [1, 0, 0])
    assert result.hosts["m1"].reason == "it was patched, and it needs no reboot"


def test_a_reboot_that_comes_back_on_the_old_kernel_is_warned_of(world):
    old_kernel = Output(0, "flag-file\nrunning 6.1.0-1\nold 6.1.0-1\nold 6.1.0-2\n")
    world.when(events.Restarted, lambda: setattr(world["m1"].faults, "need_probe", old_kernel))

    assert codes(reboot(world, only_if_needed=True), "warning") == {"kernel-not-booted"}
