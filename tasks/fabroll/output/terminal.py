"""Everything that the operator sees: on a terminal, in a log or as JSON."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import msgspec

from fabroll.model import events
from fabroll.model.changes import Outstanding
from fabroll.model.findings import Finding
from fabroll.output.screen import SafeStream, Screen
from fabroll.output.summary import finding_lines, left_changed_lines, plan_lines, summary_lines
from fabroll.output.text import BAD, BLANK, QUIET, STRONG, Line, Span, paragraph, table, word
from fabroll.roll.progress import RollResult

_SECONDS_BETWEEN_REDRAWS = 0.1


def write_json(data: object, stream: TextIO) -> None:
    """Dataclasses may appear anywhere in `data`. The text is pure ASCII, and so safe on a terminal."""
    SafeStream(stream).write(json.dumps(data, indent=2, default=msgspec.to_builtins) + "\n")


class Terminal:
    """A listener that any thread may call. The live rows move while it is entered as a context manager."""

    def __init__(self, stream: TextIO) -> None:
        self._screen = _screen_for(SafeStream(stream))
        self._shown: set[Finding] = set()
        self._after_blank = True
        self._held: list[Line] | None = None  # Lines that wait while a question is open.
        self._lock = threading.RLock()  # A signal handler may speak while its own thread does.
        self._closed = threading.Event()

    def __enter__(self) -> Terminal:
        if self._screen.width is not None:  # A log has no live rows.
            threading.Thread(target=self._keep_redrawing, name="fabroll-display", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._closed.set()
            self._screen.clear()

    def __call__(self, event: events.Event) -> None:
        with self._lock:
            lines = self._lines_for(event)
            self._screen.hosts.record(event)
            if isinstance(event, events.RunEnded):
                self._screen.clear()
            self._show(lines)

    def recall(self, past: Iterable[events.Event]) -> None:
        """Silently take in the journal of a run that is to be resumed, so that the rows are complete."""
        with self._lock:
            for event in (*past, events.RunResumed()):
                self._screen.hosts.record(event)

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
        self._show(table(headers, cells, self._screen.width))

    def error(self, text: str) -> None:
        self._show(paragraph([Span("error: ", BAD)], Span(text), self._screen.width))

    def _lines_for(self, event: events.Event) -> list[Line]:
        stamp = self._screen.stamp(event.at)
        match event:
            case events.Planned():
                plan = plan_lines(event, self._screen.width)
                return [*plan, BLANK, *self._finding_lines(event.findings), BLANK]
            case events.RunStarted():
                return [BLANK, [stamp, word(f"Started run {event.run_id}")]]
            case events.RunResumed():
                return [[stamp, Span("Resuming the unfinished run")]]
            case events.Found():
                if event.finding in self._shown:
                    return []
                self._shown.add(event.finding)
        return self._screen.narrate(event)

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


def _screen_for(stream: SafeStream) -> Screen:
    if not stream.isatty() or os.environ.get("TERM", "").lower() in ("dumb", "unknown"):
        return Screen(stream)
    from fabroll.output.live import LiveScreen  # Rich is slow to import, and a log has no use for it.

    return LiveScreen(stream)


def _read_answer() -> str:
    try:
        return sys.stdin.readline() if sys.stdin else ""
    except (OSError, ValueError):  # Hung up, closed, or not text.
        return ""
