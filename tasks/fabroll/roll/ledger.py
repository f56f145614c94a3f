"""The one place where the cluster is changed: under the lock, and after the journal."""

import threading
from collections.abc import Mapping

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
        self._mutex = threading.Lock()  # So that the lock lists the changes of a whole batch.

    def apply(self, made: Outstanding, *, check: bool) -> Output:
        change = made.change
        with self._mutex:
            left = self._recorder.progress.outstanding
            self._lock.confirm(
                made.host, self.away, left if made in left or not change.undo else [*left, made]
            )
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
            self._lock.confirm(host, self.away, self._recorder.progress.outstanding)

    def _run(self, made: Outstanding, command: Command, despite: type[HostError]) -> Output:
        hosts = [self._hosts[name] for name in made.change.via if name in self._hosts]
        return first_answer(hosts, lambda host: host.change(command), despite)
