"""The roll from end to end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fabroll.inventory.roster import Roster
from fabroll.model import events
from fabroll.model.changes import WHOLE_RUN
from fabroll.model.cluster import Cluster
from fabroll.model.errors import FabrollError, Refused, UsageError
from fabroll.model.findings import Finding, errors_in
from fabroll.roll import resume
from fabroll.roll.clients import addresses_of, watching
from fabroll.roll.description import planned_checks, planned_settings, without_commands
from fabroll.roll.loop import Loop, sequences_for
from fabroll.roll.patching import prepare_hosts
from fabroll.roll.plan import Candidate
from fabroll.roll.preflight import check_access, run_preflight
from fabroll.roll.progress import RollResult
from fabroll.roll.request import Request, command_for, command_line
from fabroll.roll.run import Run
from fabroll.roll.topology import Topology
from fabroll.roll.turn import Changes, HostTurn
from fabroll.steps.looking import LocalCode


def roll(request: Request) -> RollResult:
    roster = request.roster()
    if roster.settings.pause and not (request.ask or roster.settings.dry_run):
        raise UsageError("--pause needs a terminal to ask on; --stop-after pauses without one")
    run = Run(request)
    with run.accounting():
        if begun := (_resume if roster.settings.resume else _start)(run, roster):
            changes, candidates = begun
            prepare_hosts(changes, run.request.stop)
            with _under_way(changes):
                if pause := Loop(run.request, changes).run(candidates):
                    run.ending = events.RunEnded("paused", pause)
        else:
            run.ending = events.RunEnded("dry-run")
    return run.result


@contextmanager
def one_host_out(request: Request) -> Iterator[None]:
    """A roll of one host, with the caller's block in place of the patch and the restart."""
    run = Run(request)
    with run.accounting():
        if begun := _start(run, request.roster()):
            changes, (candidate,) = begun
            (sequence,) = sequences_for(request, changes, [candidate.host])
            with _under_way(changes), sequence.out_of_service():
                yield
        else:
            run.ending = events.RunEnded("dry-run")
            yield


def _start(run: Run, roster: Roster) -> tuple[Changes, Sequence[Candidate]] | None:
    """Everything up to the lock. A dry run gets no means of making changes."""
    topology = Topology.survey_for(run.request, roster)
    planned, candidates = run_preflight(topology)
    findings = list(planned.findings)
    if any(finding.code == str(LocalCode.OWN_HOST) for finding in findings):
        findings += _unconfirmed(run.request, topology)
    if not errors_in(planned.findings):
        findings += resume.check_earlier_run(topology.survey)
    settings = planned_settings(topology, run.request.registry.reader.known)
    checks, typed = planned_checks(topology), command_line(run.request)
    planned = events.Planned(planned.mode, planned.plan, tuple(findings), settings, checks, typed)
    run.recorder.emit(planned)
    if errors_in(findings):
        raise Refused.over(findings)
    if topology.settings.dry_run:
        return None
    _confirm(run.request, topology, len(candidates))
    resume_command = command_for(run.request, roster, "rolling-restart", "--resume")
    return run.begin(topology, resume_command, without_commands(planned)), candidates


def _resume(run: Run, roster: Roster) -> tuple[Changes, Sequence[Candidate]] | None:
    findings = resume.take_up(run, roster)
    progress, roster = run.recorder.progress, run.request.roster()
    assert progress.started
    resume.await_hosts_in_hand(run, roster)
    topology = Topology.survey_for(run.request, roster)
    findings += [*check_access(topology), *resume.check_same_hosts(topology.survey, progress.started)]
    findings += resume.check_same_clusters(topology, progress)
    to_come = {*progress.remaining, *progress.in_hand}
    hosts = [entry.host for entry in progress.plan if entry.action and entry.host in to_come]
    own = progress.hosts.get(topology.own_host or "")
    is_own_sent = own and own.sent and own.outcome is None
    if may_reboot_own := topology.own_host in hosts and not is_own_sent:
        findings += _unconfirmed(run.request, topology)
    for finding in (findings := topology.waive(findings)):
        run.recorder.emit(events.Found(finding))
    if errors_in(findings):
        raise Refused.over(findings)
    if topology.settings.dry_run:
        return None
    if may_reboot_own:
        _confirm(run.request, topology, len(hosts))
    changes = run.take_lock(topology, progress.started)
    candidates = topology.candidates(hosts)
    with suppress(FabrollError):  # This only orders them, and must not keep the host in hand waiting.
        candidates = topology.look_at(candidates)
    return changes, candidates


@contextmanager
def _under_way(changes: Changes) -> Iterator[None]:
    """From the lock to the last host: the clusters' changes for the whole run, and the clients' view."""
    clusters, recorder = changes.topology.clusters, changes.recorder

    def turn_of(cluster: Cluster) -> HostTurn:
        done, pending = recorder.progress.having("done", "skipped"), recorder.progress.remaining
        return HostTurn(WHOLE_RUN, changes, cluster.name, pending=pending, done=done)

    def end_run() -> None:
        if recorder.progress.in_hand:
            return
        errors = []
        for cluster in reversed(clusters):
            try:
                cluster.end_run(turn_of(cluster))
            except FabrollError as error:  # It is no reason to leave another cluster's changes standing.
                errors.append(error)
        if errors:
            raise errors[0]
        changes.undo_the_rest(WHOLE_RUN)

    with watching(addresses_of(clusters), recorder.emit):
        try:
            for cluster in clusters:
                cluster.begin_run(turn_of(cluster))
            yield
        except Exception:
            with suppress(FabrollError):  # The first error is the one to report, and what is left is listed.
                end_run()
            raise
        end_run()


def _unconfirmed(request: Request, topology: Topology) -> list[Finding]:
    if request.ask or topology.settings.yes or topology.settings.dry_run:
        return []
    message = "rebooting this very machine needs --yes"
    return [LocalCode.OWN_HOST_UNCONFIRMED.finding(topology.own_host, message)]


def _confirm(request: Request, topology: Topology, count: int) -> None:
    if topology.settings.yes or not request.ask or not count:
        return
    action = "Reboot" if topology.settings.reboots else "Restart the services on"
    own = ", this machine among them" if topology.own_host else ""
    if not request.ask(f"{action} {count} host{'s' * (count != 1)}{own}?"):
        raise Refused("declined at the prompt")
