"""The survey's answers, and the probe of a port."""

import socket
import subprocess

import pytest

from fabroll.extension.health import why_closed
from fabroll.hosts.facts import answers, ask_all, only_with_systemd, parse_facts
from fabroll.hosts.host import Host
from fabroll.hosts.local import LocalShell
from fabroll.inventory.roster import Entry, Login
from fabroll.inventory.settings import Settings


def test_one_failing_fragment_costs_only_its_own_answer():
    command = ask_all(
        "test", {"first": 'printf %s "$1"', "broken": "no-such-program; exit 3", "last": "echo z"}, "a b"
    )
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert answers(done.stdout) == {"first": "a b", "broken": "", "last": "z"}


@pytest.mark.parametrize(("is_init", "answer"), [("true", "asked"), ("false", "")])
def test_a_probe_that_needs_systemd_is_skipped_without_it_and_harms_no_other(monkeypatch, is_init, answer):
    monkeypatch.setattr("fabroll.hosts.facts.IS_INIT", is_init)
    probes = only_with_systemd({"first": "echo asked; left=over; echo noise >&2; exit 3"})
    done = subprocess.run(ask_all("test", probes | {"last": "echo z$left"}), capture_output=True, text=True)
    assert (answers(done.stdout), done.stderr) == ({"first": answer, "last": "z"}, "")


def test_the_default_address_comes_first():
    listed = "2: eth0 inet 192.0.2.5/24 scope global\n3: eth1 inet6 2001:db8::5/64 scope global"
    facts = parse_facts({"addresses": listed, "route": "192.0.2.1 dev eth1 src 2001:db8::5 uid 0"})
    assert facts.addresses == ("2001:db8::5", "192.0.2.5")
    assert parse_facts({"addresses": "192.0.2.5 192.0.2.6"}).addresses == ("192.0.2.5", "192.0.2.6")


def test_a_port_is_judged_without_the_users_bashrc(tmp_path, monkeypatch):
    (tmp_path / ".bashrc").write_text("exit 0\n")
    for name, value in {"HOME": str(tmp_path), "SSH_CLIENT": "192.0.2.1 1 22", "SHLVL": "0"}.items():
        monkeypatch.setenv(name, value)
    host = Host(Entry("here", Login("here"), Settings()), LocalShell("here", become=False))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert why_closed(host, "127.0.0.1", port) is None
    assert "refused" in why_closed(host, "127.0.0.1", port)
