"""The screen for a pipe, a file or cron: a timestamped line for everything that happens."""

import time
from collections.abc import Iterable

from fabroll.model import events
from fabroll.model.events import Event
from fabroll.output import wording
from fabroll.output.board import Board
from fabroll.output.outlet import Outlet
from fabroll.output.spans import Line, Span, word


class LogScreen:
    width = None

    def __init__(self, outlet: Outlet, board: Board) -> None:
        self._outlet = outlet
        self._board = board

    def narrate(self, event: Event) -> list[Line]:
        host, text = self._account(event)
        # The bar keeps a host's output from passing for a line of fabroll's.
        bar = Span("| " if isinstance(event, events.Noted) else "")
        prefix = [self.stamp(event.at), word(f"{host}: " if host else ""), bar]
        return [[*prefix, Span(line)] for line in Span(text).text.splitlines()]

    def stamp(self, at: float) -> Span:
        return Span(time.strftime("%Y-%m-%d %H:%M:%S ", time.localtime(at)))

    def show(self, lines: Iterable[Line]) -> None:
        self._outlet.write("".join("".join(span.text for span in line).rstrip() + "\n" for line in lines))

    def prompt(self, line: Line) -> None:
        self._outlet.write("".join(span.text for span in line))

    def redraw(self) -> None:
        """A log has no live rows."""

    def clear(self) -> None:
        """A log has no live rows."""

    def _account(self, event: Event) -> tuple[str | None, str]:
        match event:
            case events.Changing():
                return event.made.host, f"change: {event.made.change.summary}"
            case events.Undone():
                return event.made.host, f"undone: {event.made.change.summary}"
            case events.HostEnded():
                return event.host, wording.ending(event, self._board.seconds_in_hand(event.host, event.at))
            case events.Waiting() if self._board.is_news(event):
                return event.host, wording.waiting(event)
            case events.RunEnded():
                return None, f"Run ended: {event.outcome}"
            case events.Found():
                found = event.finding
                return found.host, f"{found.severity} [{found.code}] {found.message}\n{found.remedy}"
        return getattr(event, "host", None), _phrase(event)


def _phrase(event: Event) -> str:
    match event:
        case events.HostStarted():
            return f"started, on kernel {event.kernel}" if event.kernel else "started"
        case events.StepStarted():
            return wording.STEPS[event.step]
        case events.Noted():
            return event.text
        case events.Patched():
            return "patched"
        case events.Restarted():
            return f"restart proven: {event.service}"
    return ""
