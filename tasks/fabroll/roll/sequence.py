"""One host's turn: gate, drain, patch, restart, prove, ready, restore, settle.

Each step first consults the run's progress, so the same code finishes a turn that a dead run began.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from fabroll.hosts.boot import read_boot
from fabroll.model import events
from fabroll.model.cluster import Service
from fabroll.model.errors import FabrollError, Failed, Interrupted, Refused, WaitExpired
from fabroll.roll.absence import Absence
from fabroll.roll.gate import BatchVerdict, Gate
from fabroll.roll.local_hooks import run_local_hook
from fabroll.roll.progress import HostProgress
from fabroll.roll.request import StopSwitch
from fabroll.roll.topology import Topology
from fabroll.roll.turn import ClusterTurn
from fabroll.steps.patch import patch
from fabroll.steps.reboot import Reboot
from fabroll.steps.reboot_needed import needs_reboot

_SECONDS_TO_RECOVER = 10.0  # A failed host that was mended just now may still be warming up.
_MOST_DRAINS = 5


class OwnRebootScheduled(Exception):
    """The machine that we run on is about to go down."""


class HostSequence:
    def __init__(
        self, topology: Topology, turn: ClusterTurn, verdict: BatchVerdict, stop: StopSwitch
    ) -> None:
        self._topology, self._stop = topology, stop
        self._turn = replace(turn, while_waiting=self._while_waiting)
        self._host, self._name = turn.target, turn.host
        self._emit, self._progress = turn.recorder.emit, turn.recorder.progress
        self._gate = Gate(topology, self._turn, verdict)
        self._absence = Absence(topology.clusters_of(turn.host), self._turn)
        self._failed_before = self._name in self._progress.having("failed")
        # What this process has done, as against what the journal knows of the whole turn.
        self._announced = self._drained = self._restarted = self._returning = False
        self._held_back = False  # Its restart is in the journal, but was never sent.

    @property
    def _past(self) -> HostProgress:
        return self._progress.hosts[self._name]

    @property
    def _is_intact(self) -> bool:
        return self._held_back or (not self._past.sent and (self._past.patched or not self._past.committed))

    def run(self) -> None:
        self._emit(events.HostStarted(self._name, self._topology.survey.facts[self._name].kernel))
        with self._host.kept_connected(), self._ending_on_error():
            self._patch_if_due()
            self._restart_if_due()
            self._bring_back()
        if self._past.sent:
            self._end("done")
        else:
            self._end("skipped", self._topology.why_passed_by)

    def _patch_if_due(self) -> None:
        if (hook := self._host.settings.while_drained) and not self._past.patched:
            self._take_out()
            self._turn.step("patch")
            patch(self._turn, self._host, hook)
            self._emit(events.Patched(self._name))
        if self._past.sent.keys() <= self._past.proven:  # Or a restart under way may depend on them.
            self._turn.undo_all()

    def _restart_if_due(self) -> None:
        if self._topology.settings.only_if_needed and not self._past.sent and not needs_reboot(self._host):
            return
        # A reboot that only came late has yet to be given its chance to be ready.
        was_tried = bool(self._past.proven if self._topology.settings.reboots else self._past.sent)
        again = self._failed_before and was_tried and self._is_still_unhealthy()
        for service in self._topology.services_of(self._name):
            if service.name in self._past.proven and not again:
                continue
            before = self._past.sent.get(service.name)  # A dead run may have sent this restart.
            if again or before is None or not service.has_begun(before):
                before = self._restart(service)
            self._prove(service, before)

    def _bring_back(self) -> None:
        self._returning = True
        if self._past.committed:
            self._absence.await_ready()
        self._absence.restore()
        if self._past.committed:
            self._absence.settle()

    def _take_out(self) -> None:
        """Ends with the host drained, and the gate only just passed."""
        if not self._drained:
            self._gate.pass_unless_fresh()
            self._heed_stop()
            self._announced = True
            if hook := self._topology.settings.before_host:
                run_local_hook(self._turn, "before_host", hook)
                self._gate.pass_now()  # However quick it was, it may have changed the cluster.
            self._absence.drain(self._heed_stop)
            self._drained = True
        self._absence.hold()
        # The gate can take long enough for a drain to be undone, and draining again for a peer to fail.
        _until_undisturbed(lambda: self._gate.pass_unless_fresh() and self._absence.hold())
        self._heed_stop()

    def _restart(self, service: Service) -> str:
        if self._restarted:  # With its first service the host has left, so there is no more to gate.
            _until_undisturbed(self._absence.hold)
        else:
            self._take_out()
        before = service.instance()
        self._turn.step("restart")
        if self._name == self._topology.own_host and self._progress.started:
            self._turn.note(f"when this machine is back, run: {self._progress.started.resume_command}")
        last_look = partial(self._look_again_if_held_up, was_intact=self._is_intact)
        self._emit(events.Restarting(self._name, service.name, before))
        service.restart(replace(self._turn, before_sending=last_look))
        self._restarted = True
        return before

    def _look_again_if_held_up(self, *, was_intact: bool) -> None:
        """As by a peer that has just died, and so does not answer about the lock."""
        if not self._restarted and self._gate.is_outdated:
            self._held_back = was_intact
            self._absence.hold_if_due()
            self._gate.pass_now()
        self._restarted, self._held_back = True, False

    def _prove(self, service: Service, before: str) -> None:
        self._absence.keep_out()
        if isinstance(service, Reboot):
            if service.is_own_host and not service.is_over(before):
                raise OwnRebootScheduled
            self._turn.ledger.away.add(self._name)
        self._turn.step("prove")
        service.prove(self._turn, before)
        self._turn.ledger.away.discard(self._name)
        self._emit(events.Restarted(self._name, service.name))

    def _is_still_unhealthy(self) -> bool:
        def look() -> str | None:
            return self._topology.look_at(self._topology.candidates([self._name]))[0].unhealthy

        self._absence.keep_out()
        try:
            self._turn.wait(
                "it to be healthy", look, limit=min(_SECONDS_TO_RECOVER, self._host.settings.timeout)
            )
        except WaitExpired:
            return True
        return False

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        """A host goes back in service unless its restart, or its patching, is what went wrong."""
        try:
            yield
        except OwnRebootScheduled:
            raise
        except Exception as error:
            if self._turn.recorder.is_sealed:  # By a second Ctrl-C, which allows no more changes.
                raise
            reason = (str(error) or repr(error)).removeprefix(f"{self._name}: ")
            if self._is_intact and not self._returning:
                self._give_up(reason, at_fault=not isinstance(error, Refused | Interrupted))
            else:
                self._emit(events.HostEnded(self._name, "failed", reason))
            raise

    def _give_up(self, reason: str, *, at_fault: bool) -> None:
        try:
            self._bring_back()
        except FabrollError as error:
            self._emit(
                events.HostEnded(self._name, "failed", f"{reason}; and it could not be put back: {error}")
            )
            return
        failed = self._past.committed or (at_fault and self._progress.ever_changed)
        with suppress(FabrollError):  # The first error is the one to report.
            self._end("failed" if failed else "untouched", reason)

    def _end(self, outcome: Literal["done", "failed", "skipped", "untouched"], reason: str = "") -> None:
        """For a host that is in service."""
        rebooted = outcome == "done" and self._topology.settings.reboots
        kernel = "" if rebooted else self._past.kernel_before
        with suppress(FabrollError):  # Neither is worth failing a healthy host for.
            self._turn.ledger.note_in_lock(self._name)
            if rebooted:
                kernel = read_boot(self._host).kernel
        try:  # The hook comes first, so that a run which dies in it calls it again on resuming.
            if self._announced or self._past.committed:
                run_local_hook(self._turn, "after_host", self._topology.settings.after_host, outcome)
        finally:
            self._emit(events.HostEnded(self._name, outcome, reason, kernel))

    def _while_waiting(self) -> None:
        self._heed_stop()
        self._absence.hold_if_due()

    def _heed_stop(self) -> None:
        """A safe point is one at which the host can simply be put back."""
        is_safe = not (self._past.committed or self._returning)
        if self._turn.recorder.is_sealed or (is_safe and self._stop.pressed):
            raise Interrupted("stopped on request")
        if is_safe and (failed := self._progress.setbacks("failed")):
            raise Refused(f"{failed[0].host}, in the same batch, has failed")


def _until_undisturbed(had_to_wait: Callable[[], bool]) -> None:
    if all(had_to_wait() for _ in range(_MOST_DRAINS)):
        raise Failed(f"its drain was undone {_MOST_DRAINS} times running; is a balancer being reloaded?")
