"""A run's frame: the journal and the lock at its start, and an account of itself however it ends."""

import getpass
import secrets
import socket
from collections.abc import Callable
from datetime import datetime, timezone

from fabroll.model import events
from fabroll.model.errors import FabrollError, Interrupted, Refused, Stopped, UsageError
from fabroll.roll.journal import FORMAT, Journal, journal_path
from fabroll.roll.ledger import Ledger
from fabroll.roll.lock import Claim, Lock, lock_stores
from fabroll.roll.options import stored_options
from fabroll.roll.progress import RollResult
from fabroll.roll.recorder import Recorder
from fabroll.roll.request import Request
from fabroll.roll.site import Site

_ERRORS: dict[str, type[FabrollError]] = {"refused": Refused, "failed": Stopped, "interrupted": Interrupted}


class Run:
    def __init__(self, request: Request, *, resumable: bool = True) -> None:
        self.request = request
        self.recorder = Recorder(request.listeners)
        self.resumable = resumable  # If not, the lock is kept only while something is left changed.
        self._lock: Lock | None = None

    def perform(self, work: Callable[[], events.RunEnded]) -> RollResult:
        """Return the result if `work` ends as planned, and otherwise raise an error that carries it."""
        try:
            return self._end(work())
        except KeyboardInterrupt:
            result = self._end(events.RunEnded("interrupted", "stopped at once"))
            if not self.request.stop.pressed:  # It came from a caller's own process, which should end too.
                raise
            raise Interrupted(result.reason, result=result) from None
        except Exception as error:
            changed = self.recorder.progress.changed_since_resuming
            if isinstance(error, UsageError) and not changed:
                raise
            result = self._end(self._account_for(error))
            if not changed and not isinstance(error, FabrollError):
                raise
            cause = error.__cause__ if isinstance(error, FabrollError) else error
            raise _ERRORS[result.outcome](result.reason, findings=result.findings, result=result) from cause
        finally:
            self.recorder.close()
            self.request.stop.must_wait = False

    def begin(self, site: Site, resume_command: str, planned: events.Planned | None = None) -> Ledger:
        """Start the journal and take the lock."""
        run_id = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}"[:-3] + f"Z-{secrets.token_hex(3)}"
        survey = site.survey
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
        )
        self.recorder.emit(started)
        if planned:
            self.recorder.write(planned)
        return self.take_lock(site, started)

    def take_lock(self, site: Site, started: events.RunStarted, *, resuming: bool = False) -> Ledger:
        self.request.stop.must_wait = True
        since = f"{datetime.fromtimestamp(started.at, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
        lock = Lock(lock_stores(site), Claim(started.run_id, started.operator, since))
        lock.acquire(resuming=resuming)
        self._lock = lock
        return Ledger(site.survey.hosts, self.recorder, lock)

    def _account_for(self, error: Exception) -> events.RunEnded:
        if not isinstance(error, FabrollError):
            error = FabrollError(f"unexpected error: {error!r}")
        for finding in error.findings:
            self.recorder.emit(events.Found(finding))
        progress = self.recorder.progress
        failed = [
            host for host in progress.having("failed") if progress.hosts[host].reason.startswith(str(error))
        ]
        reason = (
            f"{failed[0]}: {progress.hosts[failed[0]].reason}"
            if failed and not error.findings
            else str(error)
        )
        if isinstance(error, Interrupted):
            return events.RunEnded("interrupted", reason)
        return events.RunEnded("failed" if progress.changed_since_resuming or failed else "refused", reason)

    def _end(self, ended: events.RunEnded) -> RollResult:
        progress = self.recorder.progress
        nothing_to_resume = not self.resumable or (ended.outcome != "paused" and not progress.ever_changed)
        if self._lock and not progress.outstanding and (ended.outcome == "done" or nothing_to_resume):
            lock, self._lock = self._lock, None
            if findings := lock.release():
                if ended.outcome == "done":
                    raise FabrollError("the lock could not be removed", findings=findings)
                for finding in findings:
                    self.recorder.emit(events.Found(finding))
            ended = events.RunEnded(ended.outcome, ended.reason, resumable=False)
        self.recorder.emit(ended)
        return progress.result()
