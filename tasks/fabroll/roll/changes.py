"""The one place where the cluster is changed: under the lock, and after the journal."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from fabroll.hosts.host import first_answer
from fabroll.inventory.values import HIDDEN
from fabroll.model import events
from fabroll.model.changes import Outstanding
from fabroll.model.commands import Command, Output
from fabroll.model.errors import Failed, HostError, Unreachable
from fabroll.roll.journal import Recorder
from fabroll.roll.lock import Lock
from fabroll.roll.topology import Topology


class Changes:
    def __init__(self, topology: Topology, recorder: Recorder, lock: Lock) -> None:
        self.topology, self.recorder, self._lock = topology, recorder, lock
        self.away: set[str] = set()  # Hosts that are rebooting, and not worth asking about the lock.
        self.batch: Collection[str] = ()  # Those that may go away at any moment.
        self._mutex = threading.Lock()  # Never held while a host is asked, or a batch's verdict would age.
        self._coming: list[Outstanding] = []

    @contextmanager
    def about_to_make(self, made: Outstanding) -> Iterator[None]:
        """Meanwhile, the lock lists it although the journal does not yet."""
        with self._mutex:
            self._coming.append(made)
        try:
            yield
        finally:
            with self._mutex:
                self._coming.remove(made)

    def confirm_lock(self, host: str) -> None:
        """Check that the lock is still ours, and bring its list of what is changed up to date."""
        with self._mutex:
            left = list(self.recorder.progress.outstanding)
            self._lock.list_changes(left + [it for it in self._coming if it.change.undo and it not in left])
        self._lock.confirm(host, self.away, self.batch)

    def send(self, made: Outstanding, *, check: bool) -> Output:
        """Make a change that is in the journal."""
        change = made.change
        # Only a change with an undo is safe to send again when its outcome is unknown.
        output = self._run(made, change.command, HostError if change.undo else Unreachable)
        if check and not output.ok:
            raise Failed(f"could not make it so that {change.summary}: {output.complaint}")
        if change.id_pattern and output.ok:
            self._identify(made, output)
            self.confirm_lock(made.host)  # So that another machine learns the id too.
        return output

    def undo(self, made: Outstanding) -> None:
        self.confirm_lock(made.host)
        if made.change.id_pattern:  # The id was never heard, and only the command can give it.
            made = self._identify(made, self._run(made, made.change.command, HostError))
        if made.change.undo and not (output := self._run(made, made.change.undo, HostError)).ok:
            raise Failed(f"could not undo that {made.change.summary}: {output.complaint}")
        if made in self.recorder.progress.outstanding:
            self.recorder.emit(events.Undone(made))

    def undo_the_rest(self, host: str) -> None:
        """For changes that their cluster has left, or whose cluster a resumed run no longer finds."""
        for made in reversed(self.recorder.progress.outstanding):
            if made.host == host:
                self.undo(made)

    def _identify(self, made: Outstanding, output: Output) -> Outstanding:
        if not (change := made.change.identified(output.stdout)):
            raise Failed(f"no id was given with which to undo that {made.change.summary}: {output.complaint}")
        identified = replace(made, change=change)
        self.recorder.emit(events.Identified(made, identified))
        return identified

    def _run(self, made: Outstanding, command: Command, despite: type[HostError]) -> Output:
        survey, secret = self.topology.survey, self._secret_for(made)
        via = [survey.reach(name) for name in made.change.via]
        output = first_answer(via, lambda host: host.change(command, stdin=secret), despite)
        if not (text := (secret or "").strip()):
            return output
        return Output(output.status, output.stdout.replace(text, HIDDEN), output.stderr.replace(text, HIDDEN))

    def _secret_for(self, made: Outstanding) -> str | None:
        if not (name := made.change.secret):
            return None
        own = [cluster for cluster in self.topology.clusters if cluster.name == made.cluster]
        for cluster in own or self.topology.clusters_of(made.host):  # A restart is filed under no cluster.
            if (secret := cluster.secret(name)) is not None:
                return secret
        raise Failed(
            f"the secret {name} is not known, and it is needed for this change: {made.change.summary}"
        )
