"""--allow: the findings that the operator has chosen to go ahead despite."""

from collections.abc import Iterable
from dataclasses import replace

from fabroll.inventory.spelling import suggest
from fabroll.model.errors import UsageError
from fabroll.model.findings import Finding, catalogue


class Waivers:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = {_parse(item) for item in allowed}

    def apply(self, findings: Iterable[Finding]) -> list[Finding]:
        """The findings, once each, with the allowed errors turned into warnings."""
        return list(dict.fromkeys(self._soften(finding) for finding in findings))

    def allow(self, code: str, *hosts: str | None) -> bool:
        """Whether the code is allowed everywhere, or on any of these hosts."""
        return any((code, host) in self._allowed for host in ("", *hosts))

    def _soften(self, finding: Finding) -> Finding:
        if finding.severity == "error" and self.allow(finding.code, finding.host):
            return replace(finding, severity="warning", message=f"{finding.message} (allowed)")
        return finding


def _parse(item: str) -> tuple[str, str | None]:
    code, colon, host = item.partition(":")
    rules = catalogue()
    if code not in rules:
        raise UsageError(f"--allow {item}: no finding has the code {code!r}{suggest(code, rules)}")
    if not rules[code].waivable:
        raise UsageError(f"--allow {item}: {code} cannot be waived. {rules[code].remedy}")
    if colon and not host:
        raise UsageError(f"--allow {item}: the host after the colon is missing")
    return code, host
