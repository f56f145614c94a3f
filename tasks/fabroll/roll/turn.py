"""What a cluster may do while a host is in hand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fabroll.hosts.host import Host
from fabroll.hosts.waiting import wait
from fabroll.model import events
from fabroll.model.changes import Change, Outstanding
from fabroll.model.cluster import Look
from fabroll.model.commands import Output
from fabroll.roll.ledger import Ledger
from fabroll.roll.recorder import Recorder


@dataclass(frozen=True)
class ClusterTurn:
    """The `Turn` protocol. Changes are filed under the host and under `cluster`."""

    cluster: str
    target: Host
    ledger: Ledger
    recorder: Recorder
    leaving: Sequence[str] = ()
    pending: Sequence[str] = ()
    done: Sequence[str] = ()
    while_waiting: Callable[[], None] = field(default=lambda: None)
    before_sending: Callable[[], None] = field(default=lambda: None)  # Once the lock is confirmed.

    @property
    def host(self) -> str:
        return self.target.name

    def apply(self, change: Change, *, check: bool = True) -> Output:
        return self.ledger.apply(
            Outstanding(self.host, self.cluster, change), self.before_sending, check=check
        )

    def undo(self, change: Change) -> None:
        self.ledger.undo(Outstanding(self.host, self.cluster, change))

    def undo_all(self) -> None:
        for change in reversed(self.made()):
            self.undo(change)

    def made(self) -> Sequence[Change]:
        outstanding = self.recorder.progress.outstanding
        return [made.change for made in outstanding if (made.host, made.cluster) == (self.host, self.cluster)]

    def wait(self, what: str, look: Look, *, at_least: float = 0, limit: float | None = None) -> None:
        last_saw = None

        def on_miss(saw: str) -> None:
            nonlocal last_saw
            if saw != last_saw:
                last_saw = saw
                self.recorder.emit(events.Waiting(self.host, what, saw))
            self.while_waiting()

        wait(what, look, max(self.target.settings.timeout, at_least) if limit is None else limit, on_miss)

    def note(self, text: str) -> None:
        self.recorder.emit(events.Noted(self.host, text))

    def step(self, step: events.Step) -> None:
        self.recorder.emit(events.StepStarted(self.host, step))
