"""What a roll returns. Its fields are also the keys of --json."""

from dataclasses import dataclass
from typing import Any

import msgspec

from fabroll.model import events
from fabroll.model.changes import Outstanding
from fabroll.model.events import Outcome, PlanEntry
from fabroll.model.findings import Finding

_EXIT_STATUS = {"done": 0, "dry-run": 0, "refused": 2, "failed": 3, "paused": 4, "interrupted": 130}


@dataclass(frozen=True)
class HostResult:
    outcome: str
    reason: str
    seconds: float
    kernel_before: str
    kernel_after: str


@dataclass(frozen=True)
class RollResult:
    """What a roll did. Every target is in exactly one of `done`, `failed`, `skipped` and `untouched`."""

    outcome: Outcome
    reason: str
    done: list[str]
    failed: list[str]  # Also a host whose turn the run ended in the middle of.
    skipped: list[str]
    untouched: list[str]
    rebooting: list[str]  # The operator's own host. It stays among the untouched until its reboot is proven.
    findings: list[Finding]
    plan: list[PlanEntry]
    hosts: dict[str, HostResult]
    left_changed: list[Outstanding]
    resume_command: str | None
    clients: list[events.ClientsSaw]
    run_id: str | None

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.outcome]

    def to_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))
