"""What a lock says, and what that means for a run that finds it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import msgspec

from fabroll.model.changes import Outstanding
from fabroll.model.findings import Code, Finding, Rule
from fabroll.roll.journal import is_live, journal_path

_LONGEST_ID = 64  # It names a file.
_ROOM = 112 * 1024  # It travels, escaped, as one argument of a command, which Linux limits to 128 KiB.
_ESCAPED = re.compile(rb"""["'&<>%!\\\x7f-\xff]""")
_MORE_FOR_A_QUOTE = 11  # One is quoted for sh with three, and each of those is escaped for the login shell.


class LockCode(Code):
    LOCKED = Rule(
        "Wait for that run to end. If it is dead, use --resume where it ran, or `unlock` from anywhere.",
        waivable=False,
    )
    UNFINISHED_RUN = Rule("Continue it with --resume, or give it up with `unlock`.", waivable=False)
    QUORUM_NOT_LOCKED = Rule("Name every member, with --peers or --inventory.", waivable=False)
    LOCK_LOST = Rule("Find out who removed it. If no other run is under way, use --resume.", waivable=False)
    LOCK_LEFT = Rule("When that host answers again, use --resume or `unlock`.", waivable=False)
    CHANGES_UNLISTED = Rule("See them all with the `report` task, on the machine where it ran.", "warning")
    LOCK_OUT_OF_REACH = Rule("When it is back and this run is over, use `unlock`.", "warning")


@dataclass(frozen=True)
class LockRecord:
    """What the lock holds, stored as the run's id, a space and JSON. Add fields with defaults only."""

    run_id: str
    operator: str = "an unknown operator"
    since: str = "an unknown time"
    left: tuple[Outstanding, ...] = ()  # So that `unlock` can list them without the journal.
    serial: int = 0  # Where copies of the lock differ, the highest is the latest.
    unlisted: int = 0  # How many more changes there are than `left` has room for.
    format: int = 1

    @property
    def version(self) -> tuple[int, tuple[Outstanding, ...], int]:
        return self.serial, self.left, self.unlisted

    def listing(self, left: Sequence[Outstanding]) -> LockRecord:
        """The record with as much about these changes as fits. If that is news, its serial rises."""
        # The undo is all that another machine needs, and the operator's own commands may hold secrets.
        listed = [replace(made, change=replace(made.change, command=())) for made in left]
        if _size(listed) > _ROOM:
            listed = [
                replace(it, change=replace(it.change, undo=())) if it.change.by_hand else it for it in listed
            ]
        sizes = accumulate(map(_size, listed))
        fitting = tuple(made for made, size in zip(listed, sizes, strict=True) if size <= _ROOM)
        updated = replace(self, left=fitting, unlisted=len(left) - len(fitting))
        return self if updated == self else replace(updated, serial=self.serial + 1)

    def encode(self) -> str:
        return f"{self.run_id} {_encode(self).decode()}"

    @classmethod
    def decode(cls, content: str) -> LockRecord:
        """A lock that cannot be understood is a lock all the same."""
        run_id = re.split(r"[^0-9A-Za-z-]", content[:_LONGEST_ID], maxsplit=1)[0]
        try:
            return replace(msgspec.json.decode(content.partition(" ")[2], type=cls), run_id=run_id)
        except msgspec.DecodeError:
            return cls(run_id)

    def __str__(self) -> str:
        return f"run {self.run_id}, started by {self.operator} at {self.since}"

    def as_obstacle(self) -> Finding:
        journal = journal_path(self.run_id)
        if journal.exists() and not is_live(journal):
            return LockCode.UNFINISHED_RUN.finding(None, f"{self}, is unfinished and still holds the lock")
        return LockCode.LOCKED.finding(None, f"the cluster is locked by {self}")


def _encode(value: object) -> bytes:
    """Without two fields that few changes use, since room is short."""
    return msgspec.json.encode(value).replace(b',"secret":"","id_pattern":"","record":{}', b"")


def _size(value: object) -> int:
    """At the most, once XML and the shell have had their say."""
    encoded = _encode(value)
    escapes = len("quot;") * len(_ESCAPED.findall(encoded)) + _MORE_FOR_A_QUOTE * encoded.count(b"'")
    return len(encoded) + escapes
