"""The plan, the findings and the end of a run, as lines."""

from collections.abc import Iterable, Sequence

from fabroll.model.changes import Outstanding
from fabroll.model.events import ClientsSaw, Planned
from fabroll.model.findings import Finding
from fabroll.output import wording
from fabroll.output.text import (
    BAD,
    BLANK,
    CAUTION,
    GOOD,
    QUIET,
    STRONG,
    STYLES,
    Line,
    Span,
    Width,
    paragraph,
    spaces,
    table,
    word,
)
from fabroll.roll.progress import RollResult

_MOST_NAMED = 5


def plan_lines(planned: Planned, width: Width) -> list[Line]:
    if not planned.plan:
        return []
    title = [Span(f"Plan: {wording.intent(planned.mode, planned.plan)}", STRONG)]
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
    return [BLANK, title, BLANK, *table(["#", "Batch", "Host", "Role", "Action", "What moves"], rows, width)]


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


def summary_lines(result: RollResult, findings: Sequence[Line], width: Width) -> list[Line]:
    """What calls for action comes last, so that it is still on the screen after a table of 2,000 hosts."""
    only_looked = result.outcome in ("dry-run", "refused") and not (result.hosts or result.left_changed)
    tally: list[Line] = [[Span("Nothing was changed.")]] if only_looked else _tally(result, width)
    sections = [
        [] if only_looked else _host_table(result, width),
        _clients(result, width),
        findings,
        [*_verdict(result, width), *tally],
        left_changed_lines(result.left_changed, width),
        [[Span("To continue:")], [Span(result.resume_command, STRONG)]] if result.resume_command else [],
    ]
    return [line for section in sections if section for line in (BLANK, *section)]


def _host_table(result: RollResult, width: Width) -> list[Line]:
    rows = [
        [
            word(host, STRONG),
            Span(wording.fate(result, host), STYLES.get(turn.outcome, CAUTION)),
            Span(wording.duration(turn.seconds)),
            Span(wording.kernel_change(turn.kernel_before, turn.kernel_after)),
        ]
        for host, turn in result.hosts.items()
    ]
    rows += [[word(host), Span("untouched", QUIET)] for host in result.untouched if host not in result.hosts]
    return table(["Host", "Outcome", "Time", "Kernel"], rows, width)


def _clients(result: RollResult, width: Width) -> list[Line]:
    lines: list[Line] = []
    for address in dict.fromkeys(saw.address for saw in result.clients):
        parts = [saw for saw in result.clients if saw.address == address]  # A resumed run has several.
        probes, failed = sum(part.probes for part in parts), sum(part.failed for part in parts)
        saw = ClientsSaw(address, probes, failed, tuple(gap for part in parts for gap in part.gaps))
        view = Span(wording.clients_view(saw), CAUTION if saw.failed else GOOD)
        lines += paragraph([word(f"Clients of {saw.address}: ")], view, width)
    return lines


def _verdict(result: RollResult, width: Width) -> list[Line]:
    outcome, reason = wording.OUTCOMES[result.outcome], wording.reason(result)
    style = f"{STRONG} {STYLES.get(result.outcome, CAUTION)}"
    return paragraph([Span(f"{outcome}: " if reason else f"{outcome}.", style)], Span(reason), width)


def _tally(result: RollResult, width: Width) -> list[Line]:
    lines: list[Line] = []
    for fate, hosts in wording.tally(result).items():
        lead = Span(f"  {len(hosts):,} {fate}: ", STYLES.get(fate, CAUTION))
        more = f" and {len(hosts) - _MOST_NAMED:,} more, listed above" if hosts[_MOST_NAMED:] else ""
        lines += paragraph([lead], word(", ".join(hosts[:_MOST_NAMED]) + more), width)
    return lines


def left_changed_lines(outstanding: Sequence[Outstanding], width: Width) -> list[Line]:
    lines: list[Line] = []
    for made in reversed(outstanding):  # The order in which to undo them.
        lines += paragraph([Span("Left changed: ", CAUTION)], Span(wording.left_changed(made)), width)
        lines += paragraph([spaces(2)], Span(wording.undo_advice(made.change), QUIET), width)
        lines.append([spaces(2), Span(wording.undo_command(made.change))])
    return lines
