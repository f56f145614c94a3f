"""--resume, with or without --skip and --take-over: whether the run may go on, and with which hosts."""

from collections.abc import Callable
from dataclasses import replace

from fabroll.inventory.roster import Roster
from fabroll.inventory.values import suggest
from fabroll.model import events
from fabroll.model.errors import Refused, UsageError
from fabroll.model.findings import Finding, errors_in
from fabroll.roll import resume, takeover
from fabroll.roll.alerts import check_alertmanager, expire_silences
from fabroll.roll.estate import look_for_runs, survey_tiers
from fabroll.roll.found_runs import Found, FoundRun, find_runs
from fabroll.roll.left_out import leave_out
from fabroll.roll.next_command import from_anywhere, next_for
from fabroll.roll.patching import abandon_preparations
from fabroll.roll.plan import make_batches
from fabroll.roll.preflight import check_first_gate, check_reach, confirm, replanned, standing, unconfirmed
from fabroll.roll.progress import Progress
from fabroll.roll.rebuilding import check_rebuilt, rebuild_changes, rebuilt
from fabroll.roll.request import OUT_OF_SERVICE, ROLLS, Request, command_for, require_cluster_types
from fabroll.roll.resume import ResumeCode
from fabroll.roll.run import Run
from fabroll.roll.so_far import CHECKS, RunSoFar
from fabroll.roll.tiers import hosts_of, next_tier
from fabroll.roll.topology import Topology
from fabroll.roll.turn import Changes, HostTurn


def resume_run(run: Run, roster: Roster) -> bool:
    """Whether it has the lock now. A dry run gets no means of making changes."""
    findings = resume.take_up(run, roster)
    progress = run.recorder.progress
    started = progress.started
    assert started
    if progress.is_ending or started.task not in (*ROLLS, OUT_OF_SERVICE):
        run.next_command = started.resume_command if started.task not in ROLLS else ""
        _refuse_as_ending(run, started.run_id)
    run.request = _with_skips(run.request, progress)
    topology, found = _look(run, progress, lambda *seen: resume.require_own_lock(run, *seen))
    own = resume.require_own_lock(run, topology, found)
    so_far = RunSoFar.at_first(topology.survey, progress, ())
    findings += [
        *resume.check_changed_clusters(topology, progress),
        *resume.check_same_modes(topology, progress),
    ]
    if not _may_go_on(run, topology, progress, so_far, findings):
        return False
    held_at = resume.places_held(topology, progress)
    run.take_lock(topology, found=own, held_at=held_at, obsolete=found.remnant_ids)
    _go_on(run, own)
    return True


def take_over(run: Run) -> bool:
    request, topology, found = look_for_runs(run.request)
    run.request = replace(request, only_finds=False)
    held, so_far = _run_to_take_over(run, topology, found)
    if errors_in(unnamed := takeover.check_all_named(run, topology, held)):
        raise Refused.over(unnamed)
    progress, before = takeover.progress_of(topology, so_far, held), run.request
    run.request = _with_skips(takeover.with_values_of(run.request, so_far, CHECKS), progress)
    is_same = run.request.roster() == before.roster()
    topology, found = _look(run, progress, lambda *seen: None, topology if is_same else None)
    held, so_far = _run_to_take_over(run, topology, found)
    run.recorder.emit(takeover.as_event(topology, so_far, held))
    to_come = resume.hosts_to_come(topology, takeover.progress_of(topology, so_far, held))
    plan, findings = replanned(topology, so_far.plan, to_come)
    findings += [*unnamed, *takeover.check_same_services(topology, so_far, set(to_come))]
    in_the_run = {topology.tier_of(entry.host) for entry in so_far.plan}
    for tier in filter(in_the_run.__contains__, topology.tiers):
        findings += tier.waive(takeover.check_flags(tier, so_far.of_tier(tier.name), so_far.given))
    findings += [*takeover.check_no_other_targets(topology, so_far), *takeover.check_account_is_latest(held)]
    run.recorder.emit(planned := takeover.planned_again(run, topology, plan))
    if not _may_go_on(run, topology, run.recorder.progress, so_far, findings, f"Take over {held.record}?"):
        return False
    run.next_command = from_anywhere(run.typed, "status")  # Its journal cannot be resumed yet.
    run.start_journal(
        topology, command_for(run.request, topology.survey.roster, "rolling-restart", "--resume"), after=held
    )
    latest = run.take_lock(topology, found=held, held_at=held.places, obsolete=found.remnant_ids)
    takeover.adopt(run, topology, takeover.latest_so_far(topology, held, latest.progress), held, planned)
    run.next_command = ""
    if run.recorder.progress.is_ending:
        _refuse_as_ending(run, held.record.run_id)
    run.changes.publish()
    _go_on(run, held)
    return True


def _run_to_take_over(run: Run, topology: Topology, found: Found) -> tuple[FoundRun, RunSoFar]:
    if not (held := takeover.the_one_run(run, found)):
        if troubles := [*topology.survey.troubles.values(), *found.troubles]:
            raise Refused.over(troubles)
        raise UsageError("there is nothing to take over, because these hosts have no unfinished run")
    so_far = held.what_it_says
    if held.is_remnant:
        why = f"its lock is gone from {held.gone_from[0]}, so it is over or never began"
    elif not held.so_far:
        why = "its lock does not say how far it has come, as when an older fabroll wrote it"
    elif so_far.is_ending or so_far.task not in ROLLS:
        why = "it has no more hosts to restart"
    elif difference := takeover.why_not_alike(topology, so_far):
        why = difference
    else:
        require_cluster_types(run.request, so_far.cluster_types)
        return held, so_far
    run.next_command = next_for(run.typed, held)
    raise Refused.over(
        [ResumeCode.CANNOT_RESUME.finding(None, f"{held.record}, cannot be taken over, because {why}")]
    )


def _refuse_as_ending(run: Run, run_id: str) -> None:
    run.next_command = run.next_command or from_anywhere(run.request, "abort")
    message = f"run {run_id} cannot be resumed, because all that is left of it is to put its hosts back"
    raise Refused.over([ResumeCode.CANNOT_RESUME.finding(None, message)])


def _with_skips(request: Request, progress: Progress) -> Request:
    roster = request.roster()
    known = [*(entry.host for entry in progress.plan), *(entry.name for entry in roster.peers)]
    for host in (host for host in roster.settings.skip if host not in known):
        raise UsageError(f"--skip names {host}, which is not a host of this run{suggest(host, known)}")
    skipped = list(dict.fromkeys((*progress.skipped, *roster.settings.skip)))
    needed = {*progress.remaining, *progress.in_hand}.difference(skipped, (it.name for it in roster.targets))
    if needed:
        raise UsageError(
            f"the run has yet to finish {', '.join(sorted(needed))}, and the inventory no longer has "
            "that host. Add it again, or use --skip to continue without it"
        )
    return request.with_flags(skip=skipped) if skipped else request


def _look(
    run: Run, progress: Progress, require: Callable[[Topology, Found], object], known: Topology | None = None
) -> tuple[Topology, Found]:
    """The hosts once those in hand have stopped rebooting. `require` may refuse before any wait."""
    topology = known or survey_tiers(run.request)
    require(topology, found := find_runs(topology))
    if resume.await_hosts_in_hand(run, topology, progress):
        found = find_runs(topology := survey_tiers(run.request))
    return topology, found


def _may_go_on(
    run: Run,
    topology: Topology,
    progress: Progress,
    so_far: RunSoFar,
    findings: list[Finding],
    question: str = "",
) -> bool:
    """Raises if it may not, and is false for a dry run."""
    hosts, skip = resume.hosts_to_come(topology, progress), topology.settings.skip
    findings += [*check_reach(topology, progress), *resume.check_same_hosts(topology.survey, so_far)]
    findings += [*resume.check_same_clusters(topology, so_far), *check_alertmanager(topology)]
    findings += check_rebuilt(rebuilt(topology, it) for it in progress.outstanding if it.host not in skip)
    own = progress.hosts.get(topology.own_host or "")
    if may_reboot_own := topology.own_host in hosts and not (own and own.sent and own.outcome is None):
        findings += unconfirmed(run.request, topology)
    # A skip is final, so it is recorded only if the next host could then go.
    is_gate_next = hosts and set(progress.in_hand).issubset(skip)
    if is_gate_next and set(skip) - set(progress.skipped) and not errors_in(topology.waive(findings)):
        run.next_command = from_anywhere(run.request, "abort")  # If the gate refuses.
        tier = next_tier(topology, progress) or topology
        first = make_batches(standing(tier, hosts_of(tier, topology, progress)))[0]
        findings += check_first_gate(tier, [it.host for it in first])
    run.report(findings := topology.waive(findings))
    if errors_in(findings):
        raise Refused.over(findings)
    run.next_command = ""
    if topology.settings.dry_run:
        return False
    if question or may_reboot_own:
        confirm(run.request, topology, hosts, question)
    return True


def _go_on(run: Run, found: FoundRun | None) -> None:
    run.report_copies_out_of_reach(found)
    changes = run.changes
    rebuild_changes(changes)
    expire_silences(changes)
    for host in changes.topology.settings.skip:
        _skip(run.changes_in(changes.topology.tier_of(host)), host)
    abandon_preparations(changes, run.recorder.progress.skipped)


def _skip(changes: Changes, host: str) -> None:
    progress, emit = changes.recorder.progress, changes.recorder.emit
    is_due = host in (*progress.remaining, *progress.in_hand)
    if host not in progress.skipped:
        emit(events.Skipped(host))
    if host in progress.left_out:
        leave_out(changes, host)
        # If only a move was left and has been taken back, that may still be under way.
        for cluster in () if host in progress.left_out else reversed(changes.topology.clusters_of(host)):
            cluster.settle(HostTurn(host, changes, cluster.name, leaving=(host,)))
    if is_due:
        if host in progress.left_out:
            state = "it is still out of service"
        elif progress.hosts[host].committed:
            state = "it was patched or restarted, and has not passed all its checks since"
        else:
            state = "it is in service"
        state = (
            state if host in (*changes.topology.survey.members, *progress.left_out) else "it does not answer"
        )
        emit(events.HostEnded(host, "skipped", f"--skip named it, and {state}"))
