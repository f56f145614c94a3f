"""Telling one boot, and one machine, from another."""

import os

import pytest

from fabroll.hosts.facts import Boot, own_boot, parse_boot, parse_facts
from fabroll.steps.looking import carries

BOOT_ID = "0f6e1c52-3b7a-4c1d-9e55-7a2b8c4d6e10"


@pytest.mark.parametrize(
    "said", ["", "id=", "id=System is going down.", f"id={BOOT_ID[:-1]}", f"id={BOOT_ID} x"]
)
def test_only_a_well_formed_boot_id_counts(said):
    assert parse_boot(said) is None


@pytest.mark.parametrize(
    ("remote", "container", "is_own"),
    [
        (f"id={BOOT_ID}\ninit=5", "", True),
        (f"id={BOOT_ID}\ninit=1", "", True),  # We run in a container on it.
        (f"id={BOOT_ID}\ninit=9", "lxc", False),  # It is a container beside us.
        (f"id=1{BOOT_ID[1:]}\ninit=5", "", False),
        ("", "", False),
    ],
)
def test_the_own_host_is_known_by_its_boot(remote, container, is_own):
    here = Boot(BOOT_ID, "5", "machine", "name", "kernel")
    assert carries(parse_facts({"boot": remote, "container": container}), here) is is_own


def test_this_machines_boot_is_the_same_each_time_it_is_read():
    if (boot := own_boot()) is None:
        pytest.skip("this system has no boot id")
    assert boot.is_same_boot(own_boot())
    assert (boot.nodename, boot.kernel) == (os.uname().nodename, os.uname().release)
