"""A run's frame: the journal and the lock at its start, and an account of itself however it ends."""

import getpass
import secrets
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone

from fabroll.model import events
from fabroll.model.errors import FabrollError, Interrupted, Refused, Stopped, UsageError
from fabroll.model.findings import Finding
from fabroll.roll.journal import FORMAT, Journal, Recorder, journal_path
from fabroll.roll.lock import Lock, lock_stores
from fabroll.roll.lock_record import LockRecord
from fabroll.roll.progress import RollResult
from fabroll.roll.request import Request, stored_options
from fabroll.roll.topology import Topology
from fabroll.roll.turn import Changes

_ERRORS: dict[str, type[FabrollError]] = {"refused": Refused, "failed": Stopped, "interrupted": Interrupted}


class Run:
    def __init__(self, request: Request, *, resumable: bool = True) -> None:
        self.request = request
        self.recorder = Recorder(request.listeners)
        self.resumable = resumable  # If not, the lock is kept only while something is left changed.
        self.ending = events.RunEnded("done")
        self._lock: Lock | None = None

    @property
    def result(self) -> RollResult:
        return self.recorder.progress.result()

    @contextmanager
    def accounting(self) -> Iterator[None]:
        """Around the whole run, which sets `ending`. Any error becomes one that carries the result."""
        cause: BaseException | None = None
        try:
            yield
            result = self._end(self.ending)
        except KeyboardInterrupt:
            result = self._end(events.RunEnded("interrupted", "stopped at once"))
            if not self.request.stop.pressed:  # It came from a caller's own process, which should end too.
                raise
        except Exception as error:
            if isinstance(error, UsageError) and not self._lock:
                raise
            result = self._end(self._account_for(error))
            is_expected = isinstance(error, FabrollError)
            if result.outcome == "refused" and not is_expected:
                raise
            cause = error.__cause__ if is_expected else error
        finally:
            self.recorder.close()
            self.request.stop.must_wait = False
        if error_type := _ERRORS.get(result.outcome):
            raise error_type(result.reason, findings=result.findings, result=result) from cause

    def begin(
        self, topology: Topology, resume_command: str, planned: events.Planned | None = None
    ) -> Changes:
        """Start the journal and take the lock."""
        run_id = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}"[:-3] + f"Z-{secrets.token_hex(3)}"
        survey = topology.survey
        self.request.stop.must_wait = True
        self.recorder.journal = Journal(journal_path(run_id))
        started = events.RunStarted(
            format=FORMAT,
            run_id=run_id,
            task=self.request.task,
            operator=f"{getpass.getuser()}@{socket.gethostname()}",
            hosts=tuple(survey.targets),
            machines={host: survey.facts[host].machine for host in survey.members},
            options=stored_options(self.request, survey.roster),
            resume_command=resume_command,
            hosts_by_type=dict(topology.hosts_by_type),
        )
        self.recorder.emit(started)
        if planned:
            self.recorder.write(planned)
        return self.take_lock(topology, started)

    def take_lock(self, topology: Topology, started: events.RunStarted) -> Changes:
        self.request.stop.must_wait = True
        since = f"{datetime.fromtimestamp(started.at, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
        self._lock = Lock(lock_stores(topology), LockRecord(started.run_id, started.operator, since))
        self._lock.acquire(resuming=self.recorder.progress.resumed)  # `_end` gives a part back.
        self._report(self._lock.check_reach(started.machines))
        return Changes(topology, self.recorder, self._lock)

    def _account_for(self, error: Exception) -> events.RunEnded:
        progress = self.recorder.progress
        failed = progress.setbacks("failed")
        turns = failed or progress.setbacks("untouched")[:1]
        reason = "; ".join(f"{turn.host}: {turn.reason}" for turn in turns) or str(error)
        if isinstance(error, FabrollError):
            self._report(error.findings)
        else:
            reason = self.request.registry.blame(error) or f"unexpected error: {error!r}"
        if isinstance(error, Interrupted):
            return events.RunEnded("interrupted", reason if failed else str(error))
        return events.RunEnded("failed" if failed or progress.changed_since_resuming else "refused", reason)

    def _end(self, ended: events.RunEnded) -> RollResult:
        """A run can be resumed for as long as any part of its lock may remain."""
        self.recorder.seal()
        resumable = bool(self._lock) or self.recorder.progress.resumed
        if self._lock and self._is_over(ended.outcome):
            self._report(remnants := self._lock.release())
            resumable = bool(remnants)
            if remnants and ended.outcome == "done":
                ended = events.RunEnded("failed", "the work is done, but the lock could not be removed")
        self.recorder.emit(events.RunEnded(ended.outcome, ended.reason, resumable))
        return self.result

    def _is_over(self, outcome: events.Outcome) -> bool:
        progress = self.recorder.progress
        is_under_way = self.resumable and (outcome == "paused" or progress.ever_changed)
        return not progress.outstanding and (outcome == "done" or not is_under_way)

    def _report(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.recorder.emit(events.Found(finding))
