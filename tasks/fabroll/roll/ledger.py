"""The one place where the cluster is changed: under the lock, and after the journal."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from fabroll.hosts.host import Host, first_answer
from fabroll.model import events
from fabroll.model.changes import Outstanding
from fabroll.model.commands import Command, Output
from fabroll.model.errors import Failed, HostError, Unreachable
from fabroll.roll.lock import Lock
from fabroll.roll.recorder import Recorder


class Ledger:
    def __init__(self, hosts: Mapping[str, Host], recorder: Recorder, lock: Lock) -> None:
        self._hosts, self._recorder, self._lock = hosts, recorder, lock
        self.away: set[str] = set()  # Hosts that are rebooting, and not worth asking about the lock.
        self.batch: Collection[str] = ()  # Those that may go away at any moment.
        self._mutex = threading.Lock()  # Never held while a host is asked, or a batch's verdict would age.
        self._coming: list[Outstanding] = []  # For the lock to list before the journal does.

    def apply(self, made: Outstanding, before_sending: Callable[[], None], *, check: bool) -> Output:
        change = made.change
        with self._about_to_make(made):
            self.note_in_lock(made.host)
            before_sending()
            self._recorder.emit(events.Changing(made))
        # Only a change with an undo is safe to send again when its outcome is unknown.
        output = self._run(made, change.command, HostError if change.undo else Unreachable)
        if check and not output.ok:
            raise Failed(f"could not make it so that {change.summary}: {output.complaint}")
        return output

    def undo(self, made: Outstanding) -> None:
        self.note_in_lock(made.host)
        if made.change.undo and not (output := self._run(made, made.change.undo, HostError)).ok:
            raise Failed(f"could not undo that {made.change.summary}: {output.complaint}")
        if made in self._recorder.progress.outstanding:
            self._recorder.emit(events.Undone(made))

    def note_in_lock(self, host: str) -> None:
        """Check that the lock is still ours, and bring its list of what is changed up to date."""
        with self._mutex:
            left = list(self._recorder.progress.outstanding)
            self._lock.list_changes(left + [it for it in self._coming if it.change.undo and it not in left])
        self._lock.confirm(host, self.away, self.batch)

    @contextmanager
    def _about_to_make(self, made: Outstanding) -> Iterator[None]:
        with self._mutex:
            self._coming.append(made)
        try:
            yield
        finally:
            with self._mutex:
                self._coming.remove(made)

    def _run(self, made: Outstanding, command: Command, despite: type[HostError]) -> Output:
        hosts = [self._hosts[name] for name in made.change.via if name in self._hosts]
        return first_answer(hosts, lambda host: host.change(command), despite)
