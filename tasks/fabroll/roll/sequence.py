"""One host's turn: gate, drain, patch, restart, prove, ready, restore, settle.

Each step first consults the run's progress, so the same code finishes a turn that a dead run began.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from fabroll.hosts.boot import read_boot
from fabroll.hosts.waiting import now
from fabroll.model import events
from fabroll.model.cluster import Cluster, Service
from fabroll.model.errors import FabrollError, Interrupted, Refused, WaitExpired
from fabroll.roll.gate import judge, pass_gate
from fabroll.roll.local_hooks import run_local_hook
from fabroll.roll.request import StopSwitch
from fabroll.roll.site import Site
from fabroll.roll.turn import ClusterTurn
from fabroll.steps.patch import patch
from fabroll.steps.reboot import Reboot
from fabroll.steps.reboot_needed import needs_reboot

_GATE_IS_FRESH_FOR = 1.0
_HOLD_EVERY = 1.0
_SECONDS_TO_RECOVER = 10.0  # A failed host that was mended just now may still be warming up.


class OwnRebootScheduled(Exception):
    """The machine that we run on is about to go down."""


class HostSequence:
    def __init__(self, site: Site, turn: ClusterTurn, stop: StopSwitch) -> None:
        self._site, self._stop = site, stop
        self._turn = replace(turn, while_waiting=self._while_waiting)
        self._host, self._name = turn.target, turn.host
        self._emit, self._progress = turn.recorder.emit, turn.recorder.progress
        self._clusters = site.clusters_of(turn.host)
        self._failed_before = self._name in self._progress.having("failed")
        self._gated_at: float | None = None
        self._held_at: float | None = None  # None unless the host is out of service.
        self._may_give_up = False  # True while putting the host straight back is safe.
        self._announced = False

    def run(self) -> None:
        self._emit(events.HostStarted(self._name, self._site.survey.facts[self._name].kernel))
        self._past = self._progress.hosts[self._name]
        self._may_give_up = not self._past.committed
        try:
            restarted = self._restart_if_due()
            self._bring_back(verify=self._past.committed)
        except OwnRebootScheduled:
            raise
        except Exception as error:
            self._end_badly(error)
            raise
        self._end("done" if restarted else "skipped", "" if restarted else "it needs no reboot")

    def _restart_if_due(self) -> bool:
        hook = self._host.settings.while_drained
        if hook and not self._past.patched:
            self._take_out()
            self._may_give_up = False
            self._step("patch")
            patch(self._turn, self._host, hook)
            self._emit(events.Patched(self._name))
        self._undo_own_changes()
        if self._site.settings.only_if_needed and not self._past.sent and not self._needs_reboot():
            return False
        again = self._failed_before and bool(self._past.sent) and self._is_still_unhealthy()
        for service in self._site.services_of(self._name):
            if again or service.name not in self._past.proven:
                self._replace(service, None if again else self._past.sent.get(service.name))
        return True

    def _needs_reboot(self) -> bool:
        try:
            return needs_reboot(self._host)
        except FabrollError:
            if self._past.committed:  # Patched, so it goes back in service only once it is seen to be ready.
                self._await_ready()
                self._may_give_up = True
            raise

    def _is_still_unhealthy(self) -> bool:
        def look() -> str | None:
            return self._site.look_at(self._site.candidates([self._name]))[0].unhealthy

        with suppress(WaitExpired):
            self._turn.wait(
                "it to be healthy", look, limit=min(_SECONDS_TO_RECOVER, self._host.settings.timeout)
            )
            return False
        return True

    def _take_out(self) -> None:
        if self._held_at is not None:
            return
        self._pass_gate()
        self._announced = True
        run_local_hook(self._turn, "before_host", self._site.settings.before_host)
        self._pass_gate()
        self._step("drain")
        for cluster in self._clusters:
            self._heed_stop()
            cluster.hand_over(self._for(cluster))
            cluster.drain(self._for(cluster))
        self._heed_stop()
        self._pass_gate()
        self._held_at = now()

    def _pass_gate(self) -> None:
        """Unless it has only just been passed."""
        if self._gated_at is None or now() - self._gated_at > _GATE_IS_FRESH_FOR:
            self._step("gate")
            for warning in pass_gate(lambda: judge(self._site, self._turn.leaving), self._turn.wait):
                self._emit(events.Found(warning))
            self._gated_at = now()

    def _replace(self, service: Service, before: str | None) -> None:
        """`before` is given where a dead run may already have sent this restart."""
        if before is None or not service.has_begun(before):
            before = self._send(service)
        self._held_at = now()
        if isinstance(service, Reboot):
            if service.is_own_host and not service.is_over(before):
                raise OwnRebootScheduled
            self._turn.ledger.away.add(self._name)
        self._step("prove")
        service.prove(self._turn, before)
        self._turn.ledger.away.discard(self._name)
        self._emit(events.Restarted(self._name, service.name))

    def _send(self, service: Service) -> str:
        self._take_out()
        if not self._past.proven:  # Once its first service is down, the host has left already.
            self._pass_gate()
        self._hold()
        self._heed_stop()
        before = service.instance()
        self._step("restart")
        if self._name == self._site.own_host and self._progress.started:
            self._turn.note(f"when this machine is back, run: {self._progress.started.resume_command}")
        self._emit(events.Restarting(self._name, service.name, before))
        self._may_give_up = False
        service.restart(self._turn)
        return before

    def _await_ready(self) -> None:
        self._held_at = now()
        self._step("ready")
        for cluster in reversed(self._clusters):
            cluster.await_ready(self._for(cluster))

    def _bring_back(self, *, verify: bool) -> None:
        self._may_give_up = False
        if verify:
            self._await_ready()
        self._restore()
        if verify:
            self._step("settle")
            for cluster in reversed(self._clusters):
                cluster.settle(self._for(cluster))

    def _restore(self) -> None:
        self._held_at, self._may_give_up = None, False
        self._step("restore")
        self._undo_own_changes()
        for cluster in reversed(self._clusters):
            cluster.restore(self._for(cluster))
        for made in reversed(self._progress.outstanding):  # Of a cluster that a resumed run no longer finds.
            if made.host == self._name:
                self._turn.ledger.undo(made)

    def _undo_own_changes(self) -> None:
        if not self._past.sent.keys() - self._past.proven:  # A restart under way may depend on them.
            for change in reversed(self._turn.made()):
                self._turn.undo(change)

    def _end_badly(self, error: Exception) -> None:
        """A host that was neither patched nor restarted goes back in service. Any other stays out."""
        reason = str(error) or repr(error)
        if self._may_give_up:
            try:
                self._restore()
            except FabrollError as second:
                reason = f"{reason}; and it could not be put back: {second}"
            else:
                was_at_fault = self._past.committed or not isinstance(error, Refused | Interrupted)
                with suppress(FabrollError):
                    self._end(
                        "failed" if was_at_fault and self._progress.ever_changed else "untouched", reason
                    )
                return
        self._emit(events.HostEnded(self._name, "failed", reason))

    def _end(self, outcome: Literal["done", "failed", "skipped", "untouched"], reason: str) -> None:
        rebooted = outcome == "done" and self._site.settings.reboots
        kernel = "" if rebooted else self._past.kernel_before
        with suppress(FabrollError):  # Neither is worth failing a healthy host for.
            if rebooted:
                kernel = read_boot(self._host).kernel
            self._turn.ledger.note_in_lock(self._name)
        self._emit(events.HostEnded(self._name, outcome, reason, kernel))
        if self._announced or self._past.committed:
            run_local_hook(self._turn, "after_host", self._site.settings.after_host, outcome)

    def _while_waiting(self) -> None:
        self._heed_stop()
        if self._held_at is not None and now() - self._held_at > _HOLD_EVERY:
            with suppress(FabrollError):  # Giving up now would help nobody, and the restore looks again.
                self._hold()

    def _hold(self) -> None:
        self._held_at = None  # A hold may itself wait.
        try:
            for cluster in self._clusters:
                cluster.hold(self._for(cluster))
        finally:
            self._held_at = now()

    def _heed_stop(self) -> None:
        if self._progress.ended or (self._stop.pressed and self._may_give_up):
            raise Interrupted("stopped on request")

    def _for(self, cluster: Cluster) -> ClusterTurn:
        return replace(self._turn, cluster=cluster.name)

    def _step(self, step: events.Step) -> None:
        self._emit(events.StepStarted(self._name, step))
