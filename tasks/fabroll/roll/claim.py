"""What a lock says, and what that means for a run that finds it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import msgspec

from fabroll.model.changes import Outstanding
from fabroll.model.findings import Code, Finding, Rule
from fabroll.roll.journal import is_live, journal_path

_LONGEST_ID = 64  # It names a file.


class LockCode(Code):
    LOCKED = Rule(
        "Wait for that run to end. If it is dead, use --resume where it ran, or `unlock` from anywhere.",
        waivable=False,
    )
    UNFINISHED_RUN = Rule("Continue it with --resume, or give it up with `unlock`.", waivable=False)
    LOCK_LOST = Rule("Find out who removed it. If no other run is under way, use --resume.", waivable=False)
    LOCK_LEFT = Rule("When that host answers again, use --resume or `unlock`.", waivable=False)
    LOCK_OUT_OF_REACH = Rule("When it is back and this run is over, use `unlock`.", "warning")


@dataclass(frozen=True)
class Claim:
    """What the lock holds, stored as the run's id, a space and JSON. Add fields with defaults only."""

    run_id: str
    operator: str = "an unknown operator"
    since: str = "an unknown time"
    left: tuple[Outstanding, ...] = ()  # So that `unlock` can list them without the journal.
    serial: int = 0  # Where copies of the lock differ, the highest is the latest.
    format: int = 1

    def encode(self) -> str:
        return f"{self.run_id} {msgspec.json.encode(self).decode()}"

    @classmethod
    def decode(cls, content: str) -> Claim:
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
