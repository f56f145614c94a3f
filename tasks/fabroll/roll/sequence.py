"""One host's turn. `_steps` is the whole of it, and the rest of this file is what each step does.

The host is in exactly one phase, which the journal records as each step begins. A resumed run enters the
steps at that phase. Two things never happen twice: a patch that has succeeded, and a restart that has begun.
Whatever else a step relies on is done again, since it may no longer hold.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import dropwhile
from typing import get_args

import msgspec

from fabroll.hosts.facts import read_boot
from fabroll.hosts.next_boot import read_next_boot
from fabroll.hosts.parallel import Check, each
from fabroll.model import events
from fabroll.model.cluster import BALANCER, Cluster, Service, SlowService
from fabroll.model.errors import FabrollError, Failed, Interrupted, Refused, WaitExpired
from fabroll.model.events import Phase
from fabroll.model.findings import Code, Finding, Rule, errors_in
from fabroll.model.sentences import run_together
from fabroll.roll.alerts import Silence
from fabroll.roll.gate import Drain, DrainedTurn, Gate, GatedTurn, LeavingTurn, TurnBeforeGate, host_checks
from fabroll.roll.left_out import leave_out
from fabroll.roll.local_hooks import run_local_hook
from fabroll.roll.patching import await_abandoned_patch, catch_up_on_packages, patch_host, recording_packages
from fabroll.roll.progress import HostProgress
from fabroll.roll.rebuilding import check_rebuilt
from fabroll.roll.request import PUT_BACK, TAKE_OUT
from fabroll.roll.turn import HostTurn
from fabroll.steps.compare import Comparison, record_state
from fabroll.steps.reboot import Reboot, why_not_steady
from fabroll.steps.reboot_need import needs_reboot
from fabroll.steps.survival import allowed_to_go, check_next_boot, check_patched_packages

_PHASES: tuple[Phase, ...] = get_args(Phase)
_SECONDS_TO_RECOVER = 10.0  # A failed host that was mended just now may still be warming up.


class TurnCode(Code):
    NOT_DRAINED = Rule(
        "If the host has clients, put it back, then take it out with --load-balancer or --drain-command.",
        "warning",
    )
    TURN_UNFINISHED = Rule("Check the host's packages, and include the host in the next roll.", "warning")


class OwnRebootScheduled(Exception):
    """The machine that we run on is about to go down."""


class Step(msgspec.Struct, frozen=True):
    phase: Phase
    act: Callable[[], None]
    relies_on: Step | None = None  # It is taken first, unless this process has taken it already.


class HostSequence:
    def __init__(self, turn: HostTurn, cluster_checks: Sequence[Check]) -> None:
        self._turn, self._name = turn, turn.host
        self._topology, self._progress = turn.changes.topology, turn.changes.recorder.progress
        self._host = self._topology.survey.hosts[turn.host]
        self._clusters = self._topology.clusters_of(turn.host)
        self._gate = Gate(turn, [*cluster_checks, *host_checks(self._topology, turn.host)])
        self._drain = Drain(self._clusters, turn)
        self._drained_turn = DrainedTurn(**vars(turn), drain=self._drain)
        self._gated_turn = GatedTurn(**vars(self._drained_turn), gate=self._gate)
        self._has_failed_before = self._name in self._progress.having("failed")
        self._taken: list[Phase] = []  # By this process.
        self._is_inspected = False
        self._silence = Silence(turn.changes, turn.host)

    # The sequence

    def run(self) -> None:
        with self._in_hand():
            self._take(self._steps(), first=self._phase_to_enter())

    def _steps(self) -> Iterator[Step]:
        """Each line is reached only when the step before it is over."""
        gate = Step("gate", self._gate.pass_)
        drain = Step("drain", self._hand_over_and_drain, relies_on=gate)
        if self._is_patch_due or self._services:
            yield gate
            yield drain
        if self._is_patch_due:
            yield Step("patch", self._patch, relies_on=drain)
        for service in self._services:
            if not self._has_begun(service):
                yield Step("restart", partial(self._restart, service), relies_on=drain)
            yield Step("prove", partial(self._prove, service, is_last=service is self._services[-1]))
        # A hand-over alone can restart a member, and so leave a resumed turn with nothing more to restart.
        yield from self._checks_and_return() if self._past.has_left else self._steps_back()

    def _steps_back(self) -> list[Step]:
        if not self._past.committed:  # At the most it was drained, so there is nothing to wait for.
            return [Step("restore", self._restore)]
        return self._checks_and_return()

    def _checks_and_return(self) -> list[Step]:
        ready = Step("ready", self._await_ready)
        compare = Step("compare", self._compare, relies_on=ready)
        restore = Step("restore", self._restore, relies_on=compare)
        return [ready, compare, restore, Step("settle", self._settle, relies_on=restore)]

    def _phase_to_enter(self) -> Phase:
        if self._topology.restarts_nothing:  # An out_of_service block is gone with its process.
            return "ready"
        if self._past.is_returning and (self._is_patch_due or self._services):
            return "gate"  # It was put back before its work was done, or it is to be restarted again.
        return "restart" if self._past.phase == "prove" else self._past.phase  # The two alternate.

    def _take(self, steps: Iterable[Step], first: Phase = "gate") -> None:
        for step in dropwhile(lambda step: _PHASES.index(step.phase) < _PHASES.index(first), steps):
            if step.relies_on and step.relies_on.phase not in self._taken:
                self._take([step.relies_on])
            if step.phase == "patch":  # The operator's own code changes the host without `apply`.
                self._turn.changes.confirm_lock(self._name)
            if step.phase in ("patch", "restart"):
                self._inspect_and_pass_gate()
            self._turn.emit(events.StepStarted(self._name, step.phase))
            step.act()
            self._taken.append(step.phase)

    @contextmanager
    def out_of_service(self) -> Iterator[None]:
        """The same steps, with the caller's block as the patch and no restart."""
        with self._in_hand():
            self._take([Step("gate", self._gate.pass_), Step("drain", self._hand_over_and_drain)])
            with recording_packages(self._turn, self._host):
                self._take([Step("patch", lambda: None)])
                self._turn.emit(events.Patching(self._name))
                yield
                self._turn.emit(events.Patched(self._name))
            self._take(self._steps_back())

    def take_out(self) -> None:
        """The first half of the steps. The turn goes on in `bring_back`, perhaps days later."""
        with self._started():
            self._take([Step("gate", self._gate.pass_), Step("drain", self._hand_over_and_drain)])
            self._inspect_and_pass_gate()
            if self._name not in self._progress.left_out:
                message = f"fabroll knows no way to drain {self._name}, so clients can still reach it"
                self._turn.emit(events.Found(TurnCode.NOT_DRAINED.finding(self._name, message)))
            leave_out(self._turn.changes, self._name)
            self._turn.emit(events.TakenOut(self._name))
            self._turn.changes.confirm_lock(self._name)
            self._silence.keep()

    def bring_back(self) -> None:
        """The second half, with no more patches or restarts. A host that fails a check stays out."""
        self._turn.emit(events.HostStarted(self._name, self._topology.survey.facts[self._name].kernel))
        try:
            with self._host.kept_connected(), self._silence:
                self._take(self._steps_to_end())
        except OwnRebootScheduled:
            self._turn.emit(events.HostEnded(self._name, "failed", "it is about to reboot"))
        except FabrollError as error:
            for finding in errors_in(error.findings):
                self._turn.emit(events.Found(finding))
            self._turn.emit(
                events.HostEnded(self._name, "failed", str(error).removeprefix(f"{self._name}: "))
            )
        else:
            self._end(*self._outcome_when_cut_short())

    def _steps_to_end(self) -> Iterator[Step]:
        past = self._past
        its_changes = (made for made in self._progress.outstanding if made.host == self._name)
        self._require_none(check_rebuilt(its_changes), f"fabroll cannot put {self._name} back")
        await_abandoned_patch(self._drained_turn, self._host)
        for cluster in reversed(self._clusters) if past.phase == "patch" else ():
            cluster.after_patch(replace(self._drained_turn, cluster=cluster.name))
        for service in self._topology.services_of(self._name):
            if service.name in past.sent.keys() - past.proven and service.has_begun(past.sent[service.name]):
                yield Step("prove", partial(self._prove, service))
        is_checked = past.committed or past.has_left
        yield from self._checks_and_return() if is_checked else [Step("restore", self._restore)]

    def _outcome_when_cut_short(self) -> tuple[events.HostOutcome, str]:
        past, started = self._past, self._progress.started
        services = {service.name for service in self._topology.services_of(self._name)}
        if started and started.task in (TAKE_OUT, PUT_BACK):
            is_owed_a_restart = past.patched and not past.proven
            return "done", "it was put back" + ", patched but not restarted" * is_owed_a_restart
        if self._topology.restarts_nothing and past.committed:
            return ("done", "") if past.patched else ("skipped", self._topology.why_passed_by)
        if past.proven and past.proven.issuperset(services):
            return "done", ""
        if past.committed:
            unfinished = (
                "it was patched but not restarted" if past.patched else "its patch or restart did not finish"
            )
            message = f"{self._name} is back in service, although {unfinished}"
            self._turn.emit(events.Found(TurnCode.TURN_UNFINISHED.finding(self._name, message)))
            return "skipped", message
        return "untouched", ""

    # What is left to do

    @property
    def _past(self) -> HostProgress:
        """What the journal says of this turn. It is `committed` once its patch or restart has begun."""
        return self._progress.hosts[self._name]

    @property
    def _is_patch_due(self) -> bool:
        has_patch = self._host.settings.while_drained and not self._topology.restarts_nothing
        return bool(has_patch) and not (self._past.patched or self._past.sent)

    @cached_property
    def _services(self) -> Sequence[Service]:
        """Those still to be restarted and proven. Asked after any patch, which may call for a reboot."""
        may_skip = self._topology.settings.only_if_needed and not self._past.sent
        if may_skip and not self._needs_restart():
            return ()
        services = self._topology.services_of(self._name)
        for name in sorted(self._past.sent.keys() - self._past.proven - {it.name for it in services}):
            raise Failed(f"fabroll cannot confirm that {name} restarted, because it is no longer on the host")
        return [it for it in services if self._needs_another_restart or it.name not in self._past.proven]

    def _needs_restart(self) -> bool:
        if not self._topology.settings.reboots:
            return self._topology.needs_restart(self._name)
        return needs_reboot(self._host, lambda warning: self._turn.emit(events.Found(warning)))

    def _has_begun(self, service: Service) -> bool:
        """The journal says what a killed run was about to send. Only the host knows whether it arrived."""
        before = self._past.sent.get(service.name)
        return before is not None and not self._needs_another_restart and service.has_begun(before)

    @cached_property
    def _needs_another_restart(self) -> bool:
        """Only a host that failed after its restart, and is still unhealthy, is ever restarted twice."""
        # A reboot that only came late has yet to be given its chance to be ready.
        was_restarted = self._past.proven if self._topology.settings.reboots else self._past.sent
        if not (self._has_failed_before and was_restarted):
            return False
        candidates = self._topology.candidates([self._name])
        try:
            self._drained_turn.wait(
                f"{self._name} to be healthy",
                lambda: self._topology.look_at(candidates)[0].unhealthy,
                limit=min(_SECONDS_TO_RECOVER, self._host.settings.timeout),
            )
        except WaitExpired:
            return True
        return False

    # The steps

    def _hand_over_and_drain(self) -> None:
        self._silence.begin()
        if hook := self._host.settings.before_host:
            run_local_hook(self._turn, "before_host", hook)
            self._gate.expire()
        balancers = [cluster for cluster in self._clusters if cluster.layer <= BALANCER]
        if balancers:  # Their drain changes nothing on the host.
            self._inspect_while(partial(self._leave, balancers))
        if self._leave(self._clusters[len(balancers) :]) or self._host.settings.drain_command:
            self._is_inspected = False  # What has stopped or moved away is not expected back.

    def _leave(self, clusters: Sequence[Cluster]) -> bool:
        """Returns whether any of them changed something."""
        has_changed = False
        for cluster in clusters:
            own = vars(replace(self._turn, cluster=cluster.name))
            handing_over, draining = (LeavingTurn(**own, gate=self._gate) for _ in range(2))
            self._gate.pass_()
            cluster.hand_over(handing_over)
            for balancer in self._topology.balancers_of(cluster, [self._name]):
                balancer.follow_leaders(replace(self._turn, cluster=balancer.name))
            if not handing_over.applied:  # Otherwise the replicas may still be turning to their new leader.
                self._gate.pass_()
            cluster.drain(draining)
            has_changed |= bool(handing_over.applied or draining.applied)
        return has_changed

    def _inspect_and_pass_gate(self) -> None:
        pass_gate = partial(self._gate.pass_, self._drain.checks())
        self._inspect_while(pass_gate)
        pass_gate()  # It asks again only if the inspection was slow.

    def _inspect_while(self, act: Callable[[], object]) -> None:
        """Record what the host runs, unless that is known, side by side with something else."""
        past = self._past  # The first release, which inspected nothing, may have patched it.
        is_too_late = past.committed and (past.state_before or past.sent or past.half_done)
        acts = [act] if self._is_inspected or is_too_late else [self._inspect, act]
        each(lambda it: it(), acts)

    def _inspect(self) -> None:
        state = record_state(self._topology.survey, self._name, self._exempt)
        self._turn.emit(events.Inspected(self._name, state))
        self._is_inspected = True

    @cached_property
    def _exempt(self) -> list[str]:
        facts = self._topology.survey.facts[self._name]
        return [*self._topology.exempt_on(self._name), *allowed_to_go(self._name, facts, self._host.settings)]

    def _patch(self) -> None:
        for cluster in self._clusters:
            cluster.before_patch(replace(self._gated_turn, cluster=cluster.name))
        patch_host(self._gated_turn, self._host)
        for cluster in reversed(self._clusters):
            cluster.after_patch(replace(self._drained_turn, cluster=cluster.name))
        self._gate.expire()

    def _restart(self, service: Service) -> None:
        if isinstance(service, Reboot) and self._past.patched:
            self._check_next_boot()
        if self._name == self._topology.own_host and self._progress.started:
            self._turn.note(f"when this machine is back, run: {self._progress.started.resume_command}")
        self._turn.emit(events.Restarting(self._name, service.name, service.instance()))
        service.restart(self._gated_turn)

    def _check_next_boot(self) -> None:
        is_container = self._topology.survey.facts[self._name].container
        found = check_next_boot(self._name, read_next_boot(self._host), is_container=is_container)
        self._require_none(found, f"{self._name} was patched, but is not safe to reboot")

    def _require_none(self, findings: Iterable[Finding], lead_in: str) -> None:
        if errors := errors_in(self._topology.waive(findings)):
            raise Failed(run_together([lead_in, *(error.message for error in errors)]), findings=errors)

    def _prove(self, service: Service, *, is_last: bool = True) -> None:
        before, away = self._past.sent[service.name], self._turn.changes.away
        if isinstance(service, Reboot):
            if service.is_own_host and not service.is_over(before):
                self._silence.keep()
                raise OwnRebootScheduled
            away.add(self._name)
        service.prove(self._drained_turn, before)
        away.discard(self._name)
        if not is_last:
            self._gate.expire()
        if isinstance(service, SlowService):
            service.await_usable(self._drained_turn if is_last else TurnBeforeGate(**vars(self._gated_turn)))
        self._turn.emit(events.Restarted(self._name, service.name))

    def _await_ready(self) -> None:
        if self._topology.restarts_nothing or self._progress.is_ending:  # Someone may have rebooted it.
            self._drained_turn.wait(f"{self._name} to be fully up", partial(why_not_steady, self._host))
        if self._topology.settings.only_if_needed and self._topology.settings.reboots and self._past.proven:
            with suppress(FabrollError):
                self._needs_restart()  # It warns if the old kernel has booted again.
        catch_up_on_packages(self._turn, self._host)
        for cluster in reversed(self._clusters):
            cluster.await_ready(replace(self._drained_turn, cluster=cluster.name))

    def _compare(self) -> None:
        self._require_none(
            check_patched_packages(self._name, self._past.packages or ()),
            f"{self._name} was patched, but is not ready to go back into service",
        )
        if not self._past.committed:
            return
        if (before := self._past.state_before) is None:
            self._turn.note(
                f"an older fabroll began work on {self._name}, so there is no earlier state to compare"
            )
            return
        survey, patched = self._topology.survey, self._past.patched
        counts = Comparison(self._drained_turn, survey, before, self._exempt, patched=patched).await_same()
        self._turn.emit(events.Compared(self._name, counts))

    def _restore(self) -> None:
        self._turn.undo_all()
        for cluster in reversed(self._clusters):
            cluster.restore(replace(self._turn, cluster=cluster.name))
        self._turn.changes.undo_the_rest(self._name)

    def _settle(self) -> None:
        for cluster in reversed(self._clusters):
            cluster.settle(replace(self._turn, cluster=cluster.name))

    # How a turn ends

    @contextmanager
    def _started(self) -> Iterator[None]:
        self._turn.emit(events.HostStarted(self._name, self._topology.survey.facts[self._name].kernel))
        with self._host.kept_connected(), self._silence:
            try:
                if self._past.is_out:
                    self._silence.begin()
                yield
            except OwnRebootScheduled:
                raise
            except Exception as error:
                is_changed = self._past.committed or self._name in self._progress.left_out
                is_anothers = is_changed and self._turn.changes.has_lost_lock
                if not (is_anothers or self._turn.changes.recorder.is_sealed):  # As by a second Ctrl-C.
                    self._give_up(error)
                raise

    @contextmanager
    def _in_hand(self) -> Iterator[None]:
        with self._started():
            yield
        if self._past.sent or (self._topology.restarts_nothing and self._past.patched):
            self._end("done")
        else:
            why = self._topology.why_passed_by
            self._end("skipped", f"it was patched, and {why}" if self._past.patched else why)

    def _give_up(self, error: Exception) -> None:
        """The host goes back in service, unless its patch, its restart or its return is what went wrong."""
        reason = (str(error) or repr(error)).removeprefix(f"{self._name}: ")
        past = self._past
        if past.half_done or past.is_returning or (self._has_failed_before and past.proven):
            self._turn.emit(events.HostEnded(self._name, "failed", reason))
            return
        try:
            self._take(self._steps_back())
        except FabrollError as second:
            reason = run_together([reason, f"fabroll could not put {self._name} back either: {second}"])
            self._turn.emit(events.HostEnded(self._name, "failed", reason))
            return
        is_at_fault = self._progress.ever_changed and not isinstance(error, Refused | Interrupted)
        if past.patched and not past.sent:
            reason = run_together([reason, f"{self._name} is back in service, patched but not restarted"])
        with suppress(FabrollError):  # The first error is the one to report.
            self._end("failed" if past.committed or is_at_fault else "untouched", reason)

    def _end(self, outcome: events.HostOutcome, reason: str = "") -> None:
        """For a host that is in service. If --after-host is cut off, the turn has not ended."""
        rebooted = outcome == "done" and self._topology.settings.reboots
        kernel = "" if rebooted else self._past.kernel_before
        with suppress(FabrollError):  # It is not worth failing a healthy host for.
            kernel = read_boot(self._host).kernel if rebooted else kernel
        ended = partial(events.HostEnded, self._name, outcome, reason, kernel)
        try:
            if self._past.has_left:
                run_local_hook(self._turn, "after_host", self._host.settings.after_host, outcome)
        except Failed:
            self._turn.emit(ended())
            raise
        self._turn.emit(ended())
        with suppress(FabrollError):  # Nor is this, and the next change checks the lock again.
            self._turn.changes.confirm_lock(self._name)
