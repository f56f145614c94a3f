"""What a cluster may do while a host is in hand."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fabroll.hosts.waiting import wait
from fabroll.inventory.settings import Settings
from fabroll.model import events
from fabroll.model.changes import Change, Outstanding
from fabroll.model.cluster import Look
from fabroll.model.commands import Output
from fabroll.model.errors import Interrupted, Refused
from fabroll.roll.changes import Changes
from fabroll.roll.progress import OWN_CHANGES
from fabroll.roll.request import StopSwitch


@dataclass(frozen=True)
class HostTurn:
    """The `Turn` protocol. Changes are filed under `host` and `cluster`."""

    host: str
    changes: Changes
    cluster: str = OWN_CHANGES
    leaving: Sequence[str] = ()
    pending: Sequence[str] = ()
    done: Sequence[str] = ()
    stop: StopSwitch = field(default_factory=StopSwitch)
    waited_for: set[str] = field(default_factory=set)  # What did not hold at the first look.

    @property
    def settings(self) -> Settings:
        survey = self.changes.topology.survey
        return survey.hosts[self.host].settings if self.host in survey.hosts else survey.settings

    def apply(self, change: Change, *, check: bool = True) -> Output:
        made = Outstanding(self.host, self.cluster, change)
        with self.changes.about_to_make(made):
            self._await_permission()
            self.emit(events.Changing(made))
        return self.changes.send(made, check=check)

    def undo(self, change: Change) -> None:
        # One that gives an id is on record with that filled in, and once for each id that it has given.
        alike = (it for it in self.made() if (it.summary, it.command) == (change.summary, change.command))
        for each in list(alike) if change.id_pattern else [change]:
            self.changes.undo(Outstanding(self.host, self.cluster, each))

    def undo_all(self) -> None:
        for change in reversed(self.made()):
            self.changes.undo(Outstanding(self.host, self.cluster, change))

    def made(self) -> Sequence[Change]:
        outstanding = self.changes.recorder.progress.outstanding
        return [made.change for made in outstanding if (made.host, made.cluster) == (self.host, self.cluster)]

    def wait(self, what: str, look: Look, *, at_least: float = 0, limit: float | None = None) -> None:
        last_saw = None

        def on_miss(saw: str) -> None:
            nonlocal last_saw
            if saw != last_saw:
                last_saw = saw
                self.emit(events.Waiting(self.host, what, saw))
            self.waited_for.add(what)
            self._between_looks()

        wait(what, look, max(self.settings.timeout, at_least) if limit is None else limit, on_miss)

    def note(self, text: str) -> None:
        self.emit(events.Noted(self.host or None, text))

    def emit(self, event: events.Event) -> None:
        self.changes.recorder.emit(event)

    def heed_stop(self) -> None:
        """Give the turn up if that is wanted, at a point where the host can simply be put back."""
        recorder = self.changes.recorder
        past = recorder.progress.hosts.get(self.host)
        is_safe = past is not None and not (past.committed or past.is_returning)
        if recorder.is_sealed or (is_safe and self.stop.pressed):
            raise Interrupted("stopped on request")
        if is_safe and (failed := recorder.progress.setbacks("failed")):
            raise Refused(f"{failed[0].host}, in the same batch, has failed")

    def _await_permission(self) -> None:
        self.changes.confirm_lock(self.host)

    def _between_looks(self) -> None:
        self.heed_stop()
