"""Command lines that Fabric and Invoke would silently misread, or crash on, before a task can see them."""

from collections.abc import Sequence

from fabroll.inventory.selection import parse_hosts
from fabroll.inventory.settings import flag_for
from fabroll.model.errors import UsageError

REPEATABLE = ("allow", "load_balancer")


def check_command_line(words: Sequence[str]) -> None:
    _check_hosts(words)
    _check_repeatable_flags(words)


def _check_hosts(words: Sequence[str]) -> None:
    """An empty -H, as from an unset variable, looks like none, which with --inventory means every host."""
    lists = [after for word, after in zip(words, [*words[1:], ""], strict=False) if word == "-H"]
    lists += [word[2:].removeprefix("=") for word in words if word.startswith("-H") and word != "-H"]
    if len(lists) > 1:
        raise UsageError("-H is given twice, and only the last would count; give it once, as a,b")
    for typed in lists:
        if not typed.strip():
            raise UsageError("no hosts: -H is empty")
        if not all(parse_hosts(host) for host in typed.split(",")):
            raise UsageError(f"-H {typed} has an empty host name in it")


def _check_repeatable_flags(words: Sequence[str]) -> None:
    """Invoke drops one that has no value."""
    flags = set(map(flag_for, REPEATABLE))
    for word, after in zip(words, [*words[1:], ""], strict=False):
        if word.removesuffix("=") in flags and (word.endswith("=") or not after or after.startswith("-")):
            raise UsageError(f"{word} needs a value")
