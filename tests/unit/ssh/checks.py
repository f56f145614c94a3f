"""Shorthand for trying a shell."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from fabroll.hosts.host import Host
from fabroll.inventory.roster import Entry, Login
from fabroll.inventory.settings import Settings


def host_behind(shell):
    return Host(Entry("web1", Login("web1"), Settings()), shell)


def every_command_line_and_environment():
    seen = b""
    for path in (*Path("/proc").glob("[0-9]*/cmdline"), *Path("/proc").glob("[0-9]*/environ")):
        with suppress(OSError):
            seen += path.read_bytes()
    return seen


def works(shell):
    return shell.run(("echo", "hello"), timeout=20, root=False).stdout == "hello\n"


def refusal(kind, shell, *, timeout=20, root=False):
    """The error that the shell's next command ends in, which is of exactly that kind."""
    with pytest.raises(kind) as raised:
        shell.run(("true",), timeout=timeout, root=root)
    assert raised.value.code is kind.code
    assert raised.value.finding.host.startswith("web")
    return raised.value


def all_at_once(action, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(action, items))
