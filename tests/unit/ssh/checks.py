"""Shorthand for trying a shell."""

from concurrent.futures import ThreadPoolExecutor

import pytest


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
