"""The connection that hooks and checks are given."""

import io
import os
import time

import fabric
import pytest
from invoke.exceptions import CommandTimedOut

from fabroll.inventory.roster import Login
from fabroll.model.errors import HostKeyRejected, NoRoot
from tests.unit.ssh.checks import host_behind, works
from tests.unit.ssh.sshd import wait_until


def said(result):
    return result.stdout.split()[-1]


def test_it_is_a_fabric_connection_with_the_operators_configuration(operator, sshd):
    config = operator.config(release="v2", run={"hide": True, "env": {"COLOUR": "green"}})

    with host_behind(operator.shell(sshd, config)).fabric_connection() as c:
        assert isinstance(c, fabric.Connection)
        assert (c.host, c.port, c.user, c.config.release) == ("127.0.0.1", sshd.port, operator.user, "v2")
        assert c.run("echo $HOME $COLOUR").stdout == f"{sshd.home} green\n"
        assert c.run("exit 3", warn=True).exited == 3
    assert config.run.in_stream is None


def test_it_fetches_files(operator, start_sshd):
    server, fetched = start_sshd("Subsystem sftp internal-sftp"), io.BytesIO()
    operator.trust(server)

    with operator.shell(server).fabric_connection() as c:
        c.get(str(server.home / "authorized_keys"), fetched)
    assert fetched.getvalue() == (server.home / "authorized_keys").read_bytes()


def test_it_takes_the_route_in_an_included_ssh_config(operator, sshd, start_sshd):
    jump = start_sshd()
    operator.trust(jump)
    route = f"Host inner\nHostName 127.0.0.1\nPort {sshd.port}\nProxyJump 127.0.0.1:{jump.port}\n"
    (operator.ssh / "more").write_text(route)
    operator.configure(f"Include {operator.ssh}/more")

    with operator.shell_to("inner").fabric_connection() as c:
        assert said(c.run("echo $HOME")) == str(sshd.home)
    assert "Accepted publickey" in jump.log


def test_it_refuses_an_unknown_host_key(operator, stranger):
    with operator.shell(stranger).fabric_connection() as c, pytest.raises(HostKeyRejected):
        c.run("true")


def test_it_refuses_a_key_other_than_the_one_that_the_run_pinned(
    operator, stranger, start_sshd, start_relay, new_key
):
    operator.configure("StrictHostKeyChecking accept-new")
    shell = operator.shell(relay := start_relay(stranger))
    assert works(shell)
    relay.target_port = start_sshd(host_keys=[new_key("successor")]).port

    with shell.fabric_connection() as c, pytest.raises(HostKeyRejected, match="changed during this run"):
        c.run("true")


def test_it_connects_when_used_and_closes_only_its_own_connection(operator, relay):
    shell = operator.shell(relay)
    assert works(shell)

    with shell.fabric_connection() as c:
        assert relay.connections == 1
        assert c.run("true").ok
        assert c.run("true").ok

    wait_until(lambda: relay.open_connections == 1)
    assert not c.is_connected
    assert works(shell)
    assert relay.connections == 2


@pytest.mark.parametrize("fault", ["cut", "freeze"])
def test_it_connects_again_when_the_host_has_been_away(operator, relay, fault):
    with operator.shell(relay).fabric_connection() as c:
        assert c.run("true").ok
        getattr(relay, fault)()
        assert said(c.run("echo back")) == "back"
    assert relay.connections == 2


@pytest.mark.parametrize("rules", [[], ["password"], ["requiretty"], ["password", "requiretty"]])
def test_sudo_works_as_it_does_for_fabroll(operator, sshd, sudo, rules):
    for rule in rules:
        (sudo / rule).write_text("right")

    with operator.shell(sshd, become_password="right").fabric_connection() as c:
        assert said(c.sudo("printenv RAISED")).endswith("yes")


@pytest.mark.parametrize(("given", "typed"), [(None, ""), ("wrong", "wrong\n")])
def test_a_wrong_sudo_password_is_tried_once_and_a_missing_one_never(operator, sshd, sudo, given, typed):
    (sudo / "password").write_text("right")
    (sudo / "typed").touch()

    with operator.shell(sshd, become_password=given).fabric_connection() as c:
        for _ in range(2):
            with pytest.raises(NoRoot):
                c.sudo("true")
    assert (sudo / "typed").read_text() == typed


@pytest.mark.parametrize("is_local", [False, True])
def test_the_operators_input_is_left_alone(operator, sshd, monkeypatch, is_local):
    monkeypatch.setattr("sys.stdin", typed := io.StringIO("yes\n"))

    with operator.shell(sshd, local=is_local).fabric_connection() as c:
        assert c.run("cat", timeout=10).stdout == ""
        assert c.run("cat", in_stream=io.StringIO("given"), timeout=10).stdout == "given"
    assert typed.read() == "yes\n"


def test_on_this_machine_it_has_the_sudo_password_and_a_session_of_its_own(operator, sshd, sudo):
    (sudo / "password").write_text("right")
    environment = {"HOME": str(sshd.home), "PATH": f"{sshd.home}/bin:{os.environ['PATH']}"}
    connector = operator.connector(operator.config(run={"env": environment}))
    shell = connector.shell("web1", Login("localhost", local=True, become_password="right"))

    with shell.fabric_connection() as c:
        assert said(c.sudo("printenv RAISED")) == "yes"
        assert int(said(c.run("ps -o sid= -p $$"))) != os.getsid(0)
        began = time.monotonic()
        with pytest.raises(CommandTimedOut):
            c.run("sleep 20; true", timeout=0.2)
        assert time.monotonic() - began < 10
