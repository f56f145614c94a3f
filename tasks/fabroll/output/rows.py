"""The board as live rows, and the lines that a host leaves behind above them."""

import textwrap
from itertools import islice

from fabroll.model.events import HostEnded, Noted
from fabroll.output import wording
from fabroll.output.board import Board, Row
from fabroll.output.layout import paragraph
from fabroll.output.spans import BAD, BLANK, BUSY, GOOD, QUIET, STRONG, Line, Span, length, spaces, word

_UNICODE = {"done": "✓", "failed": "✗", "busy": "▸", "idle": "·", "behind": "━", "ahead": "─"}
_ASCII = {"done": "+", "failed": "x", "busy": ">", "idle": "-", "behind": "=", "ahead": "."}
_STEPS = list(wording.STEPS)
_CLOCK = len("03:00:00 ")
_NAME = _CLOCK + len("+ ")  # The column at which a host's name starts.
_WIDEST_NAME_COLUMN = 24
_MOST_TO_COME = 5
_LINES_FOR_A_WAIT = 2
_LONGEST_NOTE = 12


class Rows:
    def __init__(self, board: Board, *, ascii_only: bool) -> None:
        self._board = board
        self._marks = _ASCII if ascii_only else _UNICODE

    def ended(self, event: HostEnded, clock: Span, width: int) -> list[Line]:
        mark, style = {"done": ("done", GOOD), "failed": ("failed", BAD)}.get(event.outcome, ("idle", QUIET))
        ending = wording.ending(event, self._board.seconds_in_hand(event.host, event.at))
        return paragraph([clock, *self._name(event.host, mark, style)], Span(ending), width, under=_NAME)

    def noted(self, event: Noted, clock: Span, width: int) -> list[Line]:
        lines = Span(event.text).text.rstrip().split("\n")
        if (left_out := len(lines) - _LONGEST_NOTE) > 1:
            lines[:left_out] = [f"({left_out:,} earlier lines kept for the report)"]
        name = [word(self._padded(event.host), QUIET)] if event.host else []
        return paragraph([clock, spaces(2), *name], Span("\n".join(lines), QUIET), width, under=_NAME)

    def live(self, now: float, width: int, height: int) -> list[Line]:
        """As many hosts in hand as fit, then the next few, then the count."""
        board = self._board
        room = height - 4  # For the blank line, the count and the cursor.
        lines: list[Line] = []
        shown = 0
        for host, row in board.in_hand.items():
            more = self._in_hand(host, row, now, width)
            if shown and len(lines) + len(more) > room:
                break
            lines += more
            shown += 1
        if hidden := len(board.in_hand) - shown:
            lines.append([spaces(_CLOCK), Span(f"and {hidden:,} more in hand", BUSY)])
        else:
            for host in islice(board.to_come, max(0, min(_MOST_TO_COME, room - len(lines)))):
                lines.append([spaces(_CLOCK), word(f"{self._marks['idle']} {host}", QUIET)])
        return [*lines, BLANK, [_elapsed(now - (board.since or now)), Span(self._count(), QUIET)]]

    def _in_hand(self, host: str, row: Row, now: float, width: int) -> list[Line]:
        name = [_elapsed(now - row.since), *self._name(host, "busy", BUSY)]
        reached = max(map(_STEPS.index, row.steps_taken)) + 1
        step = [
            Span(self._marks["behind"] * reached, BUSY),
            Span(self._marks["ahead"] * (len(_STEPS) - reached), QUIET),
            Span(f" {wording.STEPS[row.step]}"),
        ]
        under = spaces(_NAME)
        lines: list[Line] = [[*name, *step]] if length([*name, *step]) <= width else [name, [under, *step]]
        if row.wait:
            wait = textwrap.wrap(
                word(row.wait).text,
                max(width - length([under]), 20),
                max_lines=_LINES_FOR_A_WAIT,
                break_long_words=False,
                break_on_hyphens=False,
            )
            lines += [[under, Span(part, QUIET)] for part in wait]
        return lines

    def _name(self, host: str, mark: str, style: str) -> Line:
        return [Span(f"{self._marks[mark]} ", style), word(self._padded(host), STRONG)]

    def _padded(self, host: str) -> str:
        return host.ljust(min(self._board.longest_name, _WIDEST_NAME_COLUMN)) + "  "

    def _count(self) -> str:
        board = self._board
        done = f"{board.ended['done']:,}" + (f" of {board.total:,} done" if board.total else " done")
        return done + (f", {skipped:,} skipped" if (skipped := board.ended["skipped"]) else "")


def _elapsed(seconds: float) -> Span:
    """In whole seconds, so that an idle display changes once a second."""
    return Span(f"{wording.whole_duration(int(seconds))} ".rjust(_CLOCK), QUIET)
