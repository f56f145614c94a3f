"""A secret reaches a command on its standard input, and is nowhere else."""

import base64
import logging
import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from fabroll.hosts.local import LocalShell
from fabroll.hosts.wrapper import WrappedCommand
from fabroll.model.commands import Output
from fabroll.model.errors import NoRoot, OutcomeUnknown
from tests.unit.ssh.checks import every_command_line_and_environment, host_behind
from tests.unit.ssh.sshd import wait_until

PASSWORD = "for sudo alone"
WAYS = ["local", "local sudo", "ssh", "sudo", "sudo password", "sudo requiretty", "sudo password requiretty"]


@pytest.fixture(params=WAYS)
def host(request, operator, sshd, sudo, monkeypatch):
    way = request.param.split()
    for rule in {"password", "requiretty"}.intersection(way):
        (sudo / rule).write_text(PASSWORD)
    if "local" not in way:
        return host_behind(operator.shell(sshd, become="sudo" in way, become_password=PASSWORD))
    monkeypatch.setenv("HOME", str(sshd.home))
    monkeypatch.setenv("PATH", f"{sshd.home}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    return host_behind(LocalShell("web1", become="sudo" in way))


def test_the_command_reads_exactly_the_text(host):
    controls = "".join(map(chr, range(128)))
    texts = ["", "no newline", "\n\na\r\n.\n\n", f"é€ '$(id)' \\n %s {controls}", "long line " * 30_000]

    assert [host.ask(("cat",), stdin=text) for text in texts] == [Output(0, text) for text in texts]


def test_input_that_is_not_read_is_left_for_nobody(host):
    host.read(("true",))

    assert host.change(("sh", "-c", "exit 3"), stdin="echo unread\n" * 20_000) == Output(3)
    assert host.ask(("cat",)) == Output(0)


def test_the_text_is_in_no_process_list_or_log(host, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    secret, started, finish = secrets.token_hex(12), tmp_path / "started", tmp_path / "finish"
    waiting = ("sh", "-c", ': >"$0"; until [ -e "$1" ]; do sleep 0.01; done; cat', str(started), str(finish))

    with ThreadPoolExecutor() as threads:
        said = threads.submit(host.read, waiting, stdin=secret)
        wait_until(started.exists)
        seen = every_command_line_and_environment() + caplog.text.encode()
        finish.touch()

    assert said.result() == secret
    assert bytes(started) in seen
    assert secret.encode() not in seen
    assert base64.b64encode(secret.encode()) not in seen
    assert secret not in caplog.text


@pytest.mark.parametrize("rule", ["nothing", "requiretty"])
@pytest.mark.parametrize(("given", "typed"), [(None, ""), ("wrong", "wrong\n")])
def test_sudo_is_never_given_the_text_as_a_password(operator, sshd, sudo, rule, given, typed):
    for name in (rule, "typed"):
        (sudo / name).touch()
    (sudo / "password").write_text(PASSWORD)

    with pytest.raises(NoRoot):
        operator.shell(sshd, become_password=given).run(("cat",), timeout=20, stdin=f"{PASSWORD}\n")
    assert (sudo / "typed").read_text() == typed


def test_a_command_does_not_run_on_part_of_its_input(tmp_path):
    wrapped = WrappedCommand("web1", ("touch", str(tmp_path / "ran")), stdin="secret " * 100)

    subprocess.run(wrapped.argv, input=wrapped.input[:-2], capture_output=True)
    assert not (tmp_path / "ran").exists()
    subprocess.run(wrapped.argv, input=wrapped.input, capture_output=True)
    assert (tmp_path / "ran").exists()


def test_input_that_the_host_never_takes_ends_at_the_timeout(operator, sshd):
    (sshd.home / "bin" / "head").write_text("#!/bin/sh\nexec sleep 5\n")
    (sshd.home / "bin" / "head").chmod(0o755)
    shell = operator.shell(sshd, become=False)
    shell.run(("true",), timeout=20)

    with pytest.raises(OutcomeUnknown, match="did not end within 2s"):
        shell.run(("cat",), timeout=2, stdin="x" * 2**22)
