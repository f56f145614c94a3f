"""The end of a run, as lines: what is done, what is not, what is left changed, and how to go on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fabroll.model.changes import Outstanding
from fabroll.model.events import ClientsSaw
from fabroll.output import wording
from fabroll.output.layout import Width, paragraph, table
from fabroll.output.spans import BAD, BLANK, CAUTION, GOOD, QUIET, STRONG, Line, Span, spaces, word

if TYPE_CHECKING:
    from fabroll.roll.result import RollResult

_MOST_NAMED = 5
_STYLES = {"done": GOOD, "dry-run": GOOD, "failed": BAD, "refused": BAD, "skipped": QUIET, "untouched": QUIET}


def summary_lines(result: RollResult, findings: Sequence[Line], width: Width) -> list[Line]:
    """What calls for action comes last, so that it is still on the screen after a table of 2,000 hosts."""
    only_looked = result.outcome in ("dry-run", "refused") and not (result.hosts or result.left_changed)
    sections = [
        [] if only_looked else _host_table(result, width),
        _clients(result, width),
        findings,
        [
            *_verdict(result, width),
            *([[Span("Nothing was changed.")]] if only_looked else _tally(result, width)),
        ],
        left_changed_lines(result.left_changed, width),
        _resume(result.resume_command),
    ]
    return [line for section in sections if section for line in (BLANK, *section)]


def _host_table(result: RollResult, width: Width) -> list[Line]:
    rows = [
        [
            word(host, STRONG),
            Span(
                "rebooting" if host in result.rebooting else turn.outcome, _STYLES.get(turn.outcome, CAUTION)
            ),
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
        saw = _over_all_parts([saw for saw in result.clients if saw.address == address])
        view = Span(wording.clients_view(saw), CAUTION if saw.failed else GOOD)
        lines += paragraph([word(f"Clients of {saw.address}: ")], view, width)
    return lines


def _over_all_parts(parts: Sequence[ClientsSaw]) -> ClientsSaw:
    """A resumed run has watched the same address more than once."""
    probes, failed = sum(saw.probes for saw in parts), sum(saw.failed for saw in parts)
    return ClientsSaw(parts[0].address, probes, failed, tuple(gap for saw in parts for gap in saw.gaps))


def _verdict(result: RollResult, width: Width) -> list[Line]:
    outcome, reason = wording.OUTCOMES[result.outcome], wording.reason(result)
    lead = Span(
        f"{outcome}: " if reason else f"{outcome}.", f"{STRONG} {_STYLES.get(result.outcome, CAUTION)}"
    )
    return paragraph([lead], Span(reason), width)


def _tally(result: RollResult, width: Width) -> list[Line]:
    lines: list[Line] = []
    for fate, hosts in wording.tally(result).items():
        lead = Span(f"  {len(hosts):,} {fate}: ", _STYLES.get(fate, CAUTION))
        more = f" and {len(hosts) - _MOST_NAMED:,} more, listed above" if hosts[_MOST_NAMED:] else ""
        lines += paragraph([lead], word(", ".join(hosts[:_MOST_NAMED]) + more), width)
    return lines


def left_changed_lines(outstanding: Sequence[Outstanding], width: Width) -> list[Line]:
    lines: list[Line] = []
    for made in reversed(outstanding):  # The order in which to undo them.
        lines += paragraph([Span("Left changed: ", CAUTION)], Span(made.change.summary), width)
        advice = f"To undo it by hand, as root on {wording.where_to_run(made.change)}:"
        lines += paragraph([spaces(2)], Span(advice, QUIET), width)
        lines.append([spaces(2), Span(wording.undo_command(made.change))])
    return lines


def _resume(command: str | None) -> list[Line]:
    return [[Span("To continue:")], [Span(command, STRONG)]] if command else []
