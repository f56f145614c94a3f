"""The operator's own commands and functions."""

from collections.abc import Callable

from fabroll.model.commands import Command
from fabroll.model.errors import Failed


def hook_command(text: str, host: str) -> Command:
    """The host's name goes in the environment, so that it stays text."""
    return ("env", f"FABROLL_HOST={host}", "sh", "-c", text)


def call_hook(what: str, function: Callable[[str], object], host: str) -> object:
    try:
        return function(host)
    except Exception as error:
        raise Failed(f"{what} raised {error!r}") from error
