"""The operator's own commands and functions."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import fabric
from invoke.tasks import Task

from fabroll.hosts.host import Host
from fabroll.model.commands import Command
from fabroll.model.errors import Failed


class _TakesConnection:
    def __init__(self, function: Callable[[fabric.Connection], object]) -> None:
        update_wrapper(self, function)
        self._function = function

    def __call__(self, connection: fabric.Connection) -> object:
        return self._function(connection)


def with_connection(function: Callable[[fabric.Connection], object]) -> Callable[[Any], object]:
    """Mark a hook or a check as one that takes a Fabric `Connection` to the host, rather than its name."""
    return _TakesConnection(function)


def hook_command(text: str, host: str) -> Command:
    """The host's name goes in the environment, so that it stays text."""
    return ("env", f"FABROLL_HOST={host}", "sh", "-c", text)


def call_hook(what: str, function: Callable[[Any], object], host: Host) -> object:
    try:
        if not isinstance(function, _TakesConnection | Task):
            return function(host.name)
        with host.fabric_connection() as connection:
            return function(connection)
    except Exception as error:
        raise Failed(f"{what} raised {error!r}") from error
