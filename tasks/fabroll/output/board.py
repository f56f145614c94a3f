"""Who is in hand, who is to come and how many are over: the state behind the live rows."""

from collections import Counter

from fabroll.model import events
from fabroll.model.events import Event, Step


class Row:
    """A host in hand."""

    def __init__(self, since: float) -> None:
        self.since = since
        self.step: Step = "gate"
        self.waiting: events.Waiting | None = None


class Board:
    """No event but the plan costs more on a large fleet than on a small one."""

    def __init__(self) -> None:
        self.in_hand: dict[str, Row] = {}
        self.to_come: dict[str, None] = {}
        self.ended: Counter[str] = Counter()
        self.total = 0  # Stays 0 where the plan was never seen.
        self.longest_name = 0
        self.since: float | None = None  # When this process began its first host; None while it is idle.

    def record(self, event: Event) -> None:
        match event:
            case events.Planned():
                self.to_come = dict.fromkeys(entry.host for entry in event.plan)
                self.total = len(self.to_come)
                self.longest_name = max(map(len, self.to_come), default=0)
            case events.RunResumed():
                self.to_come = dict.fromkeys(self.in_hand) | self.to_come
                self.in_hand, self.since = {}, None
            case events.RunEnded():
                self.since = None
            case events.HostStarted():
                self._take_up(event.host, event.at)
            case events.HostEnded():
                self._put_down(event)
            case events.StepStarted() if row := self.in_hand.get(event.host):
                row.step, row.waiting = event.step, None
            case events.Waiting() if row := self.in_hand.get(event.host):
                row.waiting = event
            case events.Restarted() if row := self.in_hand.get(event.host):
                row.waiting = None

    def seconds_in_hand(self, host: str, now: float) -> float:
        return now - self.in_hand[host].since if host in self.in_hand else 0

    def _take_up(self, host: str, at: float) -> None:
        self.to_come.pop(host, None)
        self.in_hand[host] = Row(at)
        self.longest_name = max(self.longest_name, len(host))
        self.since = at if self.since is None else self.since

    def _put_down(self, event: events.HostEnded) -> None:
        self.in_hand.pop(event.host, None)
        self.to_come.pop(event.host, None)
        if event.outcome in ("done", "skipped"):
            self.ended[event.outcome] += 1
        else:
            self.to_come = {event.host: None} | self.to_come  # A resumed run starts with it.
