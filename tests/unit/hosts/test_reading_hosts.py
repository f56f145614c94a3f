"""The pure parsers of what hosts print, old systems included."""

import os
import socket
import subprocess

import pytest

from fabroll.hosts.boot import Boot, own_boot, parse_boot
from fabroll.hosts.facts import parse_facts
from fabroll.hosts.host import Host
from fabroll.hosts.local import LocalShell
from fabroll.hosts.ports import why_closed
from fabroll.hosts.sections import answers, ask_all
from fabroll.hosts.systemd import SYSTEM_PROBE, parse_inhibitors, parse_system, parse_units, read_system
from fabroll.inventory.roster import Entry, Login
from fabroll.inventory.settings import Settings
from fabroll.model.errors import HostError
from fabroll.steps.probe_local_host import carries
from fabroll.steps.validate import check_versions
from tests.unit.stand_ins import Machine, survey_of

BOOT_ID = "0f6e1c52-3b7a-4c1d-9e55-7a2b8c4d6e10"


def test_one_failing_fragment_costs_only_its_own_answer():
    command = ask_all(
        "test", {"first": 'printf %s "$1"', "broken": "no-such-program; exit 3", "last": "echo z"}, "a b"
    )
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert answers(done.stdout) == {"first": "a b", "broken": "", "last": "z"}


@pytest.mark.parametrize(
    "said", ["", "id=", "id=System is going down.", f"id={BOOT_ID[:-1]}", f"id={BOOT_ID} x"]
)
def test_only_a_well_formed_boot_id_counts(said):
    assert parse_boot(said) is None


def test_the_default_address_comes_first():
    listed = "2: eth0 inet 192.0.2.5/24 scope global\n3: eth1 inet6 2001:db8::5/64 scope global"
    facts = parse_facts({"addresses": listed, "route": "192.0.2.1 dev eth1 src 2001:db8::5 uid 0"})
    assert facts.addresses == ("2001:db8::5", "192.0.2.5")
    assert parse_facts({"addresses": "192.0.2.5 192.0.2.6"}).addresses == ("192.0.2.5", "192.0.2.6")


def test_a_unit_without_invocation_ids_is_told_apart_by_its_start_time():
    shown = "MainPID=7\nExecMainStartTimestampMonotonic=991\nId=a.service\nActiveState=active\nJob=0"
    (unit,) = parse_units(shown)
    assert (unit.name, unit.invocation, unit.at_rest, unit.has_process) == ("a", "991", True, True)


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ("SystemState=running", None),
        ("SystemState=degraded", None),
        ("SystemState=starting", None),
        ("SystemState=running\nUSEC=1\nMODE=dry-reboot", None),
        ("SystemState=stopping", "it is shutting down"),
        ("SystemState=running\njob=91 reboot.target start waiting", "it is shutting down"),
        ("SystemState=running\nUSEC=1\nMODE=poweroff", "it has a shutdown scheduled"),
        ("SystemState=maintenance", "systemd says maintenance"),
        ("", "systemd says nothing"),
    ],
)
def test_whether_a_host_is_staying(said, reason):
    assert parse_system(said).why_not_staying == reason


@pytest.mark.parametrize(("jobs", "is_asked"), [("0", False), ("1", True), ("10", True), ("90", True)])
def test_jobs_are_listed_only_when_systemd_has_some(jobs, is_asked):
    systemctl = f"""systemctl() {{
      if [ "$1" = show ]; then printf 'NJobs={jobs}\\nSystemState=running\\n'
      else echo '91 reboot.target start waiting'; fi
    }}"""
    said = subprocess.check_output(["sh", "-c", f"{systemctl}\n{SYSTEM_PROBE}"], text=True)
    assert parse_system(said).shutdown_queued is is_asked


def test_only_locks_that_block_a_shutdown_inhibit():
    listed = (
        'a(ssssuu) 3 "sleep" "lid" "closed" "block" 0 1 "shutdown" "apt" "wait" "delay" 0 2 '
        '"shutdown:sleep" "backup" "the \\"nightly\\" dump, don\'t" "block" 0 3'
    )
    assert parse_inhibitors(listed) == ['backup (the "nightly" dump, don\'t)']
    assert parse_inhibitors("a(ssssuu) 0") == parse_inhibitors("") == []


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


def test_an_unsupported_library_is_a_finding(mocker):
    mocker.patch("fabroll.steps.validate.version", {"fabric": "3.2.2", "invoke": "3.0.3"}.get)
    assert [finding.message.split(" is ")[0] for finding in check_versions()] == [
        "fabric 3.2.2",
        "invoke 3.0.3",
    ]


def test_a_port_is_judged_without_the_users_bashrc(tmp_path, monkeypatch):
    (tmp_path / ".bashrc").write_text("exit 0\n")
    for name, value in {"HOME": str(tmp_path), "SSH_CLIENT": "192.0.2.1 1 22", "SHLVL": "0"}.items():
        monkeypatch.setenv(name, value)
    host = Host(Entry("here", Login("here"), Settings()), LocalShell("here", become=False))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert why_closed(host, "127.0.0.1", port) is None
    assert "refused" in why_closed(host, "127.0.0.1", port)


def test_a_systemd_that_says_nothing_is_not_taken_for_one_that_stays():
    host = survey_of([Machine("m1", (), None, system_state="")]).hosts["m1"]

    with pytest.raises(HostError, match="m1: systemd does not answer"):
        read_system(host)
