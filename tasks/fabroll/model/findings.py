"""Findings: what a check has to say, under a code that scripts and `--allow` can rely on."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    host: str | None
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.host}: {self.message}" if self.host else self.message


@dataclass(frozen=True, eq=False)
class Rule:
    """How findings under one code are treated."""

    remedy: str
    severity: Severity = "error"
    waivable: bool = True
    passing: bool = False  # It clears by itself, so the gate waits for it rather than refusing.
    skippable: bool = (
        False  # It says only that its host is away or unwell, which --skip of that host accepts.
    )


class Code(Enum):
    """Subclass this with `Rule` members to declare codes. `NO_QUORUM` is reported as `no-quorum`."""

    value: Rule

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")

    def finding(self, host: str | None, message: str, remedy: str | None = None) -> Finding:
        return Finding(str(self), self.value.severity, host, message, remedy or self.value.remedy)


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]
