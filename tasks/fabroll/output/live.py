"""The screen for a terminal, drawn by Rich: what is over scrolls up, and live rows stay below."""

import time
from collections.abc import Iterable
from typing import IO, cast

from rich.console import Console
from rich.live import Live
from rich.text import Text

from fabroll.model import events
from fabroll.model.events import Event
from fabroll.output.board import Board
from fabroll.output.outlet import Outlet
from fabroll.output.plan import finding_lines
from fabroll.output.rows import Rows
from fabroll.output.spans import QUIET, Line, Span


class LiveScreen:
    def __init__(self, outlet: Outlet, board: Board) -> None:
        self._console = Console(file=cast(IO[str], outlet), force_terminal=True)
        self._board = board
        self._rows = Rows(board, ascii_only=self._console.options.ascii_only)
        self._live: Live | None = None
        self._drawn = Text()

    @property
    def width(self) -> int:
        return self._console.width

    def narrate(self, event: Event) -> list[Line]:
        match event:
            case events.HostEnded():
                return self._rows.ended(event, self.stamp(event.at), self.width)
            case events.Found():
                return finding_lines([event.finding], self.width)
            case events.Noted():
                return self._rows.noted(event, self.stamp(event.at), self.width)
        return []

    def stamp(self, at: float) -> Span:
        return Span(time.strftime("%H:%M:%S ", time.localtime(at)), QUIET)

    def show(self, lines: Iterable[Line]) -> None:
        if self._live:
            self.redraw()  # Printing repeats the rows as last drawn.
        # Left to the terminal to wrap, a long command is still one line when it is copied.
        self._console.print(_text(lines), soft_wrap=True)

    def prompt(self, line: Line) -> None:
        self._console.print(_styled(line), soft_wrap=True, end="")

    def redraw(self) -> None:
        if self._board.since is None:
            self.clear()
            return
        if self._live is None:
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,  # It may be carrying the JSON document.
                redirect_stderr=False,
            )
            self._live.start()
        rows = _text(self._rows.live(time.time(), *self._console.size))
        if rows != self._drawn:
            self._live.update(rows, refresh=True)
            self._drawn = rows

    def clear(self) -> None:
        if self._live:
            self._live.update(Text())
            self._live.stop()
        self._live, self._drawn = None, Text()


def _styled(line: Line) -> Text:
    return Text.assemble(*((span.text, span.style) for span in line))


def _text(lines: Iterable[Line]) -> Text:
    texts = [_styled(line) for line in lines]
    for text in texts:
        text.rstrip()
    return Text("\n").join(texts)
