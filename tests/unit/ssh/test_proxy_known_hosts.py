"""A ProxyCommand that writes known_hosts as it connects, as FreeIPA's does. OpenSSH is the judge."""

import subprocess
import sys

import pytest

from fabroll.model.errors import HostKeyRejected
from tests.unit.ssh.checks import refusal, works

PROXY = """\
import os, select, shutil, socket, sys
directory, known_hosts, port = sys.argv[1:]
shutil.copy(directory, known_hosts)
server = socket.create_connection(("127.0.0.1", int(port)))
other_end = {0: server.fileno(), server.fileno(): 1}
while data := os.read(source := select.select(other_end, [], [])[0][0], 4096):
    os.write(other_end[source], data)
"""


@pytest.fixture
def publish(operator, stranger):
    """Sets the keys that the proxy will write, and the policy."""
    proxy, directory, written = (operator.ssh / name for name in ("proxy.py", "directory", "written"))
    proxy.write_text(PROXY)

    def publish(*keys, policy="yes", marker=""):
        directory.write_text("".join(f"{marker}[127.0.0.1]:{stranger.port} {key.public}\n" for key in keys))
        operator.configure(
            f"ProxyCommand {sys.executable} {proxy} {directory} {written} %p",
            f"GlobalKnownHostsFile {written}",
            "UserKnownHostsFile /dev/null",
            f"IdentityFile {operator.key_file}",
            f"StrictHostKeyChecking {policy}",
        )

    return publish


def ssh_logs_in(operator, server):
    (operator.ssh / "written").unlink()
    ssh = ["ssh", "-F", operator.ssh / "config", "-oBatchMode=yes", f"-p{server.port}", "127.0.0.1", "true"]
    return subprocess.run(ssh, capture_output=True).returncode == 0


@pytest.mark.parametrize("which", [0, 1], ids=["the server's first key", "a key that must be asked for"])
def test_the_first_connection_works(operator, stranger, publish, host_keys, which):
    publish(host_keys[which])

    assert works(operator.shell(stranger))
    assert ssh_logs_in(operator, stranger)


@pytest.mark.parametrize("policy", ["yes", "accept-new"])
def test_another_key_in_the_directory_is_refused(operator, stranger, publish, new_key, policy):
    publish(new_key("other"), policy=policy)

    assert "has changed" in str(refusal(HostKeyRejected, operator.shell(stranger)))
    assert not ssh_logs_in(operator, stranger)


def test_no_key_in_the_directory_is_refused(operator, stranger, publish):
    publish()

    assert "is unknown" in str(refusal(HostKeyRejected, operator.shell(stranger)))
    assert not ssh_logs_in(operator, stranger)


def test_a_key_that_the_directory_revokes_is_refused(operator, stranger, publish):
    publish(stranger.host_key, policy="accept-new", marker="@revoked ")

    assert "is revoked" in str(refusal(HostKeyRejected, operator.shell(stranger)))


def test_a_key_cannot_change_during_the_run_even_if_known_hosts_does(
    operator, stranger, relay, start_sshd, new_key
):
    shell = operator.shell(relay)
    assert works(shell)

    successor = start_sshd(host_keys=[new_key("successor")])
    relay.target_port = successor.port
    operator.trust(successor, relay.port)
    operator.hang_up()

    assert "has changed" in str(refusal(HostKeyRejected, shell))
