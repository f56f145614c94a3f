"""Everything that the operator sees, on a terminal or in a log."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, TextIO

from fabroll.model import events
from fabroll.model.changes import Outstanding
from fabroll.model.events import Event
from fabroll.model.findings import Finding
from fabroll.output import layout, wording
from fabroll.output.board import Board
from fabroll.output.layout import Width, paragraph
from fabroll.output.log import LogScreen
from fabroll.output.outlet import Outlet
from fabroll.output.plan import finding_lines, plan_lines
from fabroll.output.spans import BAD, BLANK, QUIET, STRONG, Line, Span, word
from fabroll.output.summary import left_changed_lines, summary_lines

if TYPE_CHECKING:
    from fabroll.roll.result import RollResult

_SECONDS_BETWEEN_REDRAWS = 0.1


class Screen(Protocol):
    @property
    def width(self) -> Width: ...

    def narrate(self, event: Event) -> list[Line]:
        """The lasting lines for an event, which the board has yet to record."""

    def stamp(self, at: float) -> Span: ...

    def show(self, lines: Iterable[Line]) -> None: ...

    def prompt(self, line: Line) -> None: ...

    def redraw(self) -> None:
        """Bring the live rows up to date."""

    def clear(self) -> None:
        """Take the live rows away, until the next redraw."""


class Terminal:
    """A listener that any thread may call. The live rows move while it is entered as a context manager."""

    def __init__(self, stream: TextIO) -> None:
        self._board = Board()
        self._screen = _screen_for(Outlet(stream), self._board)
        self._shown: set[Finding] = set()
        self._after_blank = True
        self._held: list[Line] | None = None  # Lines that wait while a question is open.
        self._lock = threading.RLock()  # A signal handler may speak while its own thread does.
        self._closed = threading.Event()

    def __enter__(self) -> Terminal:
        if not isinstance(self._screen, LogScreen):
            threading.Thread(target=self._keep_redrawing, name="fabroll-display", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._closed.set()
            self._screen.clear()

    def __call__(self, event: Event) -> None:
        with self._lock:
            lines = self._lines_for(event)
            self._board.record(event)
            if isinstance(event, events.RunEnded):
                self._screen.clear()
            self._show(lines)

    def recall(self, past: Iterable[Event]) -> None:
        """Silently take in the journal of a run that is to be resumed, so that the rows are complete."""
        with self._lock:
            for event in (*past, events.RunResumed()):
                self._board.record(event)

    def ask(self, question: str) -> bool:
        """Anything but a plain yes, the end of input included, is no."""
        answer = ""
        try:
            with self._lock:
                self._held = []
                self._screen.clear()
                self._screen.prompt([word(question, STRONG), Span(" [y/N] ", QUIET)])
                self._after_blank = False
            answer = _read_answer()
        finally:
            with self._lock:
                held, self._held = self._held or [], None
                echoed = answer.endswith("\n") and sys.stdin.isatty()
                self._show(held if echoed else [BLANK, *held])
        return answer.strip().lower() in ("y", "yes")

    def summary(self, result: RollResult) -> None:
        with self._lock:
            unseen = [finding for finding in result.findings if finding not in self._shown]
            self._show(summary_lines(result, self._finding_lines(unseen), self._screen.width))

    def findings(self, findings: Iterable[Finding]) -> None:
        with self._lock:
            self._show(self._finding_lines(findings))

    def left_changed(self, outstanding: Sequence[Outstanding]) -> None:
        self._show(left_changed_lines(outstanding, self._screen.width))

    def line(self, text: str) -> None:
        """Never wrapped, so it may hold a command."""
        self._show([[Span(text)]])

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        cells = [[Span("" if cell is None else str(cell)) for cell in row] for row in rows]
        self._show(layout.table(headers, cells, self._screen.width))

    def error(self, text: str) -> None:
        self._show(paragraph([Span("error: ", BAD)], Span(text), self._screen.width))

    def _lines_for(self, event: Event) -> list[Line]:
        stamp = self._screen.stamp(event.at)
        match event:
            case events.Planned():
                return [*self._plan(event), BLANK, *self._finding_lines(event.findings), BLANK]
            case events.RunStarted():
                return [BLANK, [stamp, word(f"Started run {event.run_id}")]]
            case events.RunResumed():
                return [[stamp, Span("Resuming the unfinished run")]]
            case events.Found():
                if event.finding in self._shown:
                    return []
                self._shown.add(event.finding)
        return self._screen.narrate(event)

    def _plan(self, planned: events.Planned) -> list[Line]:
        if not planned.plan:
            return []
        title = [Span(f"Plan: {wording.intent(planned.mode, planned.plan)}", STRONG)]
        return [BLANK, title, BLANK, *plan_lines(planned, self._screen.width)]

    def _finding_lines(self, findings: Iterable[Finding]) -> list[Line]:
        findings = list(findings)
        self._shown.update(findings)
        return finding_lines(findings, self._screen.width)

    def _show(self, lines: Sequence[Line]) -> None:
        with self._lock:
            if self._held is not None:
                self._held += lines
            elif lines := list(self._single_spaced(lines)):
                self._screen.show(lines)

    def _single_spaced(self, lines: Iterable[Line]) -> Iterator[Line]:
        for line in lines:
            if line or not self._after_blank:
                yield line
            self._after_blank = not line

    def _keep_redrawing(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_REDRAWS):
            with self._lock:
                if self._held is None and not self._closed.is_set():
                    self._screen.redraw()


def _screen_for(outlet: Outlet, board: Board) -> Screen:
    if not outlet.isatty() or os.environ.get("TERM", "").lower() in ("dumb", "unknown"):
        return LogScreen(outlet, board)
    from fabroll.output.live import LiveScreen  # Rich is slow to import, and a log has no use for it.

    return LiveScreen(outlet, board)


def _read_answer() -> str:
    try:
        return sys.stdin.readline() if sys.stdin else ""
    except (OSError, ValueError):  # Hung up, closed, or not text.
        return ""
