"""Who is in hand, who is to come and how many are over: the state behind the live rows."""

from collections import Counter

from fabroll.model import events
from fabroll.model.events import Event, Step
from fabroll.output import wording


class Row:
    """A host in hand."""

    def __init__(self, since: float) -> None:
        self.since = since
        self.step: Step = "gate"
        self.steps_taken: set[Step] = {"gate"}  # The gate is passed again after the drain.
        self.wait = ""

    def begin(self, step: Step) -> None:
        self.step, self.wait = step, ""
        self.steps_taken.add(step)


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
                row.begin(event.step)
            case events.Waiting():
                self._note_wait(event)
            case events.Changing() | events.Undone() if row := self.in_hand.get(event.made.host):
                row.wait = ""

    def is_news(self, event: events.Waiting) -> bool:
        row = self.in_hand.get(event.host)
        return row is None or row.wait != wording.waiting(event)

    def seconds_in_hand(self, host: str, now: float) -> float:
        return now - self.in_hand[host].since if host in self.in_hand else 0

    def _take_up(self, host: str, at: float) -> None:
        self.to_come.pop(host, None)
        self.in_hand[host] = Row(at)
        self.longest_name = max(self.longest_name, len(host))
        self.since = at if self.since is None else self.since

    def _note_wait(self, event: events.Waiting) -> None:
        if event.host not in self.in_hand:  # A resumed run first waits for a host that is still booting.
            self._take_up(event.host, event.at)
            self.in_hand[event.host].begin("prove")
        self.in_hand[event.host].wait = wording.waiting(event)

    def _put_down(self, event: events.HostEnded) -> None:
        self.in_hand.pop(event.host, None)
        self.to_come.pop(event.host, None)
        if event.outcome in ("done", "skipped"):
            self.ended[event.outcome] += 1
        else:
            self.to_come = {event.host: None} | self.to_come  # A resumed run starts with it.
