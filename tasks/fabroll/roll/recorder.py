"""Where a run's events go: the journal first, then its progress, then the listeners."""

import threading
from collections.abc import Sequence

from fabroll.model import events
from fabroll.model.errors import Interrupted
from fabroll.model.events import Event, Listener
from fabroll.roll.journal import Journal, JournalError
from fabroll.roll.progress import Progress

# What these announce may not happen unless they are on disk.
_ANNOUNCEMENTS = (events.RunStarted, events.Planned, events.RunResumed, events.Changing, events.Restarting)
_WORTH_SYNCING = (*_ANNOUNCEMENTS, events.Identified, events.Patched, events.RunEnded)


class Recorder:
    def __init__(self, listeners: Sequence[Listener]) -> None:
        self.progress = Progress()
        self.journal: Journal | None = None
        self.is_sealed = False
        self._listeners = listeners
        self._broken: JournalError | None = None
        self._mutex = threading.RLock()

    def emit(self, event: Event) -> None:
        with self._mutex:
            if self.is_sealed and isinstance(event, _ANNOUNCEMENTS):
                raise Interrupted("stopped on request")
            self.write(event)
            self.progress.record(event)
            for listener in self._listeners:
                listener(event)

    def write(self, event: Event) -> None:
        """To the journal alone. After one failure nothing more is written, so that it has no gaps."""
        if self.journal and not self._broken and not isinstance(event, events.Waiting):
            try:
                self.journal.write(event, sync=isinstance(event, _WORTH_SYNCING))
            except JournalError as error:
                self._broken = error
        if self._broken and isinstance(event, _ANNOUNCEMENTS):
            raise self._broken

    def seal(self) -> None:
        """Allow no more changes, though a second Ctrl-C may have left threads at work."""
        with self._mutex:
            self.is_sealed = True

    def close(self) -> None:
        with self._mutex:
            if self.journal:
                self.journal.close()
            self.journal, self._broken = None, JournalError("the run is over")
