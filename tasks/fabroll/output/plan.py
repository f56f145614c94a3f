"""The plan and the findings, as lines."""

from collections.abc import Iterable

from fabroll.model.events import Planned
from fabroll.model.findings import Finding
from fabroll.output import wording
from fabroll.output.layout import Width, paragraph, table
from fabroll.output.spans import BAD, CAUTION, QUIET, STRONG, Line, Span, spaces, word


def plan_lines(planned: Planned, width: Width) -> list[Line]:
    numbers = wording.batch_numbers(planned.plan)
    rows = [
        [
            Span(str(order), QUIET),
            Span(numbers.get(entry.batch, "")),
            word(entry.host, STRONG),
            Span(entry.role, CAUTION if entry.role.startswith("unhealthy") else ""),
            Span(entry.action) if entry.action else Span("nothing to restart", QUIET),
            Span("\n".join(entry.moves)),
        ]
        for order, entry in enumerate(planned.plan, 1)
    ]
    return table(["#", "Batch", "Host", "Role", "Action", "What moves"], rows, width)


def finding_lines(findings: Iterable[Finding], width: Width) -> list[Line]:
    """Errors come last, nearest to the prompt, where a long list cannot scroll them away."""
    lines: list[Line] = []
    for finding in sorted(findings, key=lambda finding: finding.severity == "error"):
        severity = Span(finding.severity, BAD if finding.severity == "error" else CAUTION)
        host = [Span(" on "), word(finding.host, STRONG)] if finding.host else []
        lines.append([severity, word(f" [{finding.code}]"), *host])
        lines += paragraph([spaces(2)], Span(finding.message), width)
        if finding.remedy:
            lines += paragraph([spaces(2)], Span(finding.remedy, QUIET), width)
    return lines
