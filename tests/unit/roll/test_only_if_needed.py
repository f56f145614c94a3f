"""--only-if-needed: a host is rebooted only if it says that it needs to be."""

import pytest

from fabroll.model.commands import Output
from fabroll.steps.reboot_need import read_answer
from tests.unit.roll.helpers import NEVER, codes, reboot


def test_a_host_that_needs_no_reboot_is_not_disturbed(world):
    world["m2"].needs_reboot = False

    assert reboot(world, only_if_needed=True).skipped == ["m2"]
    assert world.changes.count(("lb", "pool drain")) == 2


def test_the_need_is_asked_after_the_patch(world):
    world["m1"].needs_reboot = world["m2"].needs_reboot = world["m2"].patch_needs_reboot = False

    result = reboot(world, only_if_needed=True, while_drained="upgrade")

    assert (result.done, result.skipped, world["m2"].patches) == (["m1", "m3"], ["m2"], 1)


@pytest.mark.parametrize(("lost_after", "status"), [(0, 2), (2, 3)], ids=["in preflight", "in the patch"])
def test_a_missing_probe_is_neither_yes_nor_no(world, lost_after, status):
    missing = Output(127, "", "not found")
    world.clock.after(lost_after, lambda: setattr(world["m1"].faults, "need_probe", missing))

    result = reboot(world, only_if_needed=True, while_drained="upgrade")

    assert (result.exit_status, codes(result)) == (status, {"reboot-need-unknown"})
    assert (world.restarts(), world.out_of_service()) == (NEVER, [])


@pytest.mark.parametrize(
    ("status", "said", "answer"),
    [
        (102, "zypper\n", True),
        (1, "zypper\n", None),
        (0, "needs-restarting\n", False),
        (1, "needs-restarting\nReboot is required to fully utilize these updates.\n", True),
        (1, "needs-restarting\nTraceback\n", None),
    ],
)
def test_only_a_clear_answer_about_the_need_counts(status, said, answer):
    assert read_answer(Output(status, said)) is answer
