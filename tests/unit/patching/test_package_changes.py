"""What a patch changed, from the lists of dpkg and rpm."""

import pytest

from fabroll.hosts.packages import package_changes, parse_packages
from fabroll.model import events
from fabroll.model.commands import Output
from fabroll.model.events import PackageChange
from tests.simulation import Killed
from tests.unit.roll.helpers import killed_at, reboot

UNREADABLE = Output(2, "", "dpkg-query: error: parsing file")


def upgraded_to(version):
    return (PackageChange("app", "1", str(version)),)


def test_a_listing_keeps_architectures_versions_and_unfinished_states_apart():
    listing = """\
native dpkg amd64
dpkg libc6 amd64 2.36-9 install ok installed
dpkg libc6 i386 2.36-8 hold ok installed
dpkg tzdata all 2024a-0 install reinstreq half-installed
dpkg gone amd64 1 deinstall ok config-files
dpkg never amd64  purge ok not-installed
native rpm x86_64
rpm kernel x86_64 5.14.0-70 installed
rpm kernel x86_64 5.14.0-162 installed
rpm glibc i686 2.34-60 installed
rpm gpg-pubkey (none) fd431d51-4ae0493b installed
"""
    assert parse_packages(listing) == {
        "libc6": "2.36-9",
        "libc6:i386": "2.36-8",
        "tzdata": "2024a-0 (half-installed)",
        "kernel": "5.14.0-162, 5.14.0-70",
        "glibc.i686": "2.34-60",
    }


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        ("1", "1", []),
        ("1", "2", [("1", "2")]),
        ("1", "1, 2", [(None, "2")]),
        ("1, 2", "2, 3", [("1", None), (None, "3")]),
        (None, "1", [(None, "1")]),
        ("1, 2", None, [("1", None), ("2", None)]),
    ],
)
def test_only_a_lone_version_is_replaced(before, after, changes):
    lists = ({"kernel": versions} if versions else {} for versions in (before, after))
    assert [(it.before, it.after) for it in package_changes(*lists)] == changes


def test_a_run_without_a_patch_lists_nothing(world):
    assert reboot(world).hosts["m1"].packages is None
    assert ("m1", "packages") not in world.commands


def test_a_function_is_a_patch_too(world):
    result = reboot(world, while_drained=lambda host: world[host].patch())
    assert [host.packages for host in result.hosts.values()] == [upgraded_to(2)] * 3


def test_every_attempt_counts_from_before_the_first(world):
    world["m1"].faults.patch_status = 100
    assert reboot(world, while_drained="upgrade").hosts["m1"].packages == upgraded_to(2)

    world["m1"].mend()
    assert reboot(world, resume=True).hosts["m1"].packages == upgraded_to(3)


@pytest.mark.parametrize(
    "fault", [UNREADABLE, Output(0, "rpm a noarch 1 installed", "error: rpmdb"), Output(0)]
)
@pytest.mark.parametrize("moment", [events.HostStarted, events.PackagesListed])
def test_a_list_that_cannot_be_read_fails_nothing(world, moment, fault):
    world.when(moment, lambda: world["m1"].faults.broken.update(packages=fault))

    result = reboot(world, while_drained="upgrade")

    assert (result.outcome, result.hosts["m1"].packages) == ("done", None)


def test_a_list_that_was_unreadable_before_the_patch_is_not_taken_after_it(world):
    world["m1"].faults.patch_status, world["m1"].faults.broken["packages"] = 100, UNREADABLE
    reboot(world, while_drained="upgrade")
    world["m1"].mend()

    assert reboot(world, resume=True).hosts["m1"].packages is None


def test_the_changes_of_a_failed_attempt_do_not_pass_for_those_of_a_later_one(world):
    world["m1"].faults.patch_status = 100
    reboot(world, while_drained="upgrade")
    world["m1"].mend()
    world["m1"].faults.broken["packages"] = UNREADABLE

    assert reboot(world, resume=True).hosts["m1"].packages is None


def test_a_kill_just_after_the_patch_does_not_lose_them(world):
    killed_at(world, events.Patched, {"while_drained": "upgrade"})
    assert reboot(world, resume=True).hosts["m1"].packages == upgraded_to(2)


def test_they_are_the_same_wherever_the_run_is_killed(new_world):
    rehearsal = new_world()
    reboot(rehearsal, while_drained="upgrade")
    moments = rehearsal.process.moments
    for kill_at in range(moments.index("after HostStarted m1"), moments.index("after HostStarted m2")):
        world = new_world()
        with pytest.raises(Killed):
            reboot(world, while_drained="upgrade", kill_at=kill_at)

        assert reboot(world, resume=True).hosts["m1"].packages == upgraded_to(2), moments[kill_at]
