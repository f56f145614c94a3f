"""`abort` and `put-back`: both end a run, and return those of its hosts that pass their checks."""

from contextlib import suppress
from dataclasses import replace

import msgspec

from fabroll.hosts.parallel import each
from fabroll.inventory.values import listed
from fabroll.model import events
from fabroll.model.errors import FabrollError, Failed, Refused, UsageError
from fabroll.model.findings import Code, Rule, errors_in
from fabroll.roll import resume, takeover
from fabroll.roll.alerts import expire_silences
from fabroll.roll.found_runs import Found, FoundRun, find_runs
from fabroll.roll.journal import past_runs
from fabroll.roll.left_out import leave_out, remove_records, write_record
from fabroll.roll.lock_record import LockCode
from fabroll.roll.loop import end_clusters, sequences_for
from fabroll.roll.next_command import from_anywhere, next_for, put_back_command
from fabroll.roll.patching import abandon_preparations
from fabroll.roll.placement import note_placement
from fabroll.roll.progress import Progress, RollResult
from fabroll.roll.rebuilding import rebuild_changes
from fabroll.roll.request import ONE_HOST_OUT, PUT_BACK, ROLLS, Request, command_line, require_cluster_types
from fabroll.roll.run import Run
from fabroll.roll.sequence import HostSequence
from fabroll.roll.so_far import CHECKS, RunSoFar
from fabroll.roll.topology import Topology
from fabroll.roll.turn import Changes

_PATIENCE = 60.0  # An abort waits this long for a host, unless told otherwise. `put-back` can follow later.
_WHO = ("inventory", "group", "limit", "peers")


class AbortCode(Code):
    OUT_BY_ANOTHER = Rule("fabroll undoes only its own changes. Ask whoever took it out.", waivable=False)


def abort(request: Request) -> RollResult:
    run = Run(request)
    with run.accounting():
        topology, found = _look(request)
        held = takeover.the_one_run(run, found)
        if not held or held.is_remnant:
            run.ending = _clear_remnants(run, topology, found, "aborted")
        elif changes := _open(run, found, held, question=f"Abort {held.record}?"):
            _bring_back(run, changes)
            left_out = [*dict.fromkeys((*run.result.failed, *run.result.out_of_service))]
            reasons = (f"{it} is left out: {run.recorder.progress.hosts[it].reason}" for it in left_out)
            run.ending = events.RunEnded("aborted", "; ".join(reasons))
    return run.result


def put_back(request: Request) -> RollResult:
    (host,) = (entry.name for entry in request.roster().targets)
    run = Run(request)
    with run.accounting():
        topology, found = _look(request)
        held = takeover.the_one_run(run, found)
        run.old_records = found.records_of([host])
        if held and not held.is_remnant:
            _require_only(run, host, held)
        elif not (held := found.left_out.get(host)):
            run.ending = _find_nothing_to_put_back(run, topology, found, host)
            held = None
        if held and (changes := _open(run, found, held)):
            run.next_command = put_back_command(run.typed, host)
            _bring_back(run, changes)
            if run.result.failed:
                raise Failed("it stays out of service")
    return run.result


def _look(request: Request) -> tuple[Topology, Found]:
    topology = Topology.survey_for(request.with_flags(mode="system", resume=True))
    found = find_runs(topology)
    if not (found.runs or found.records) and (found.troubles or not topology.survey.members):
        raise Refused.over([*topology.survey.troubles.values(), *found.troubles])
    return topology, found


def _require_only(run: Run, host: str, held: FoundRun) -> None:
    progress = held.progress
    planned = (entry.host for entry in progress.plan if entry.action and entry.host in progress.remaining)
    unfinished = {*progress.in_hand, *planned, *progress.left_out}
    is_one_host_out = progress.started and progress.started.task in ONE_HOST_OUT
    if unfinished - {host} or not (unfinished or is_one_host_out):
        run.next_command = next_for(run.typed, held)
        message = f"{held.record}, is unfinished, and concerns other hosts than {host}"
        raise Refused.over([LockCode.LOCKED.finding(None, message, "Finish that run, or `abort` it, first.")])


def _find_nothing_to_put_back(run: Run, topology: Topology, found: Found, host: str) -> events.RunEnded:
    if trouble := topology.survey.troubles.get(host):
        raise Refused.over([trouble])
    if how := _out_of_service(topology).get(host):
        if any(made.host == host for it in found.runs for made in it.what_it_says.changes):
            return _clear_remnants(run, topology, found, "done")
        message = f"{how}, and these hosts have no record that fabroll did that"
        raise Refused.over([AbortCode.OUT_BY_ANOTHER.finding(host, message)])
    ending = _clear_remnants(run, topology, replace(found, records=run.old_records), "done")
    return msgspec.structs.replace(ending, reason=f"{host} is in service, so there is nothing to put back")


def _clear_remnants(run: Run, topology: Topology, found: Found, outcome: events.Outcome) -> events.RunEnded:
    """Their account may be out of date, so a host counts as left out only if it is seen to be out."""
    left_out = dict(found.left_out)
    for remnant in found.runs:
        listed_hosts = {made.host for made in remnant.what_it_says.changes} - left_out.keys()
        for host in sorted(listed_hosts.intersection(_out_of_service(topology)) if listed_hosts else ()):
            left_out[host] = remnant
            if not topology.settings.dry_run:
                write_record(topology.survey, remnant.record, remnant.what_it_says, host)
    stale = [*found.runs, *(it for it in found.records if it.gone_from)]
    findings = [] if topology.settings.dry_run else remove_records(stale)
    for host, record in left_out.items():
        findings.append(
            LockCode.HOST_LEFT_OUT.finding(host, f"it was left out of service by {record.record}")
        )
    if findings and outcome == "done":
        raise Refused.over(findings)
    run.report(findings)
    verb = "would be" if topology.settings.dry_run else "is"
    cleared = (
        f", and what was left of the lock of {found.runs[0].record}, {verb} removed" if found.runs else ""
    )
    return events.RunEnded(outcome, f"there is no unfinished run on these hosts{cleared}")


def _out_of_service(topology: Topology) -> dict[str, str]:
    out: dict[str, str] = {}
    for cluster in topology.clusters:
        with suppress(FabrollError):
            out = {**cluster.out_of_service(), **out}
    return out


def _open(run: Run, found: Found, held: FoundRun, question: str = "") -> Changes | None:
    """Everything up to the lock. A dry run gets no means of making changes."""
    is_record, so_far = held not in found.runs, held.what_it_says
    has_journal = not is_record and _open_own_journal(run, held)
    if not has_journal:
        require_cluster_types(run.request, so_far.cluster_types)
        task = so_far.task if so_far.task in (*ROLLS, *ONE_HOST_OUT) else "rolling-restart"
        request = replace(_with_own_settings(run.request, held), task=PUT_BACK if is_record else task)
        mode = "services" if so_far.mode == "services" else "system"
        request = takeover.with_values_of(request, so_far, (*CHECKS, "units"))
        run.request = request.with_flags(mode=mode, resume=True, only_if_needed=False)
    if question and "timeout" not in run.typed.flags:
        run.request = run.request.with_flags(timeout=min(_PATIENCE, run.request.roster().settings.timeout))
    topology = Topology.survey_for(run.request)
    if is_record:
        so_far = takeover.as_if_in_hand(so_far)
    if not has_journal:
        _present(run, topology, so_far, held, is_record=is_record)
    if topology.settings.dry_run:
        run.ending = events.RunEnded("dry-run", _intent(held, run.recorder.progress))
        return None
    if question and run.request.ask and not topology.settings.yes and not run.request.ask(question):
        raise Refused("declined at the prompt")
    run.old_records = [*run.old_records, *(it for it in found.runs if it.is_remnant)]
    run.keeps_lock_on_failure = not is_record and so_far.task != PUT_BACK
    if has_journal:
        run.notify(topology.settings)
        run.take_lock(topology, found=held, held_at=held.places, obsolete=found.remnant_ids)
    else:
        again = put_back_command(run.typed, so_far.plan[0].host) if not question and so_far.plan else ""
        run.start_journal(topology, again or from_anywhere(run.typed, "abort"), after=held)
        if is_record:
            run.take_lock(topology, obsolete=found.remnant_ids)
        else:
            latest = run.take_lock(topology, found=held, held_at=held.places, obsolete=found.remnant_ids)
            so_far = takeover.latest_so_far(topology, held, latest.progress)
        planned = takeover.planned_again(run, topology, so_far.plan)
        takeover.adopt(run, topology, msgspec.structs.replace(so_far, is_ending=True), held, planned)
    run.recorder.emit(events.Ending())
    run.changes.publish()
    # Only now, so that a process which is still alive is stopped first.
    if resume.await_hosts_in_hand(run, topology, run.recorder.progress):
        run.take_lock(Topology.survey_for(run.request), found=held, obsolete=found.remnant_ids)
    return run.changes


def _present(run: Run, topology: Topology, so_far: RunSoFar, held: FoundRun, *, is_record: bool) -> None:
    """Without the plan, which is not going to be carried out."""
    run.recorder.emit(takeover.as_event(topology, so_far, held))
    run.recorder.progress.record(planned := takeover.planned_again(run, topology, so_far.plan))
    run.request.recall([planned])
    findings = takeover.check_all_named(run, topology, held, is_record=is_record)
    if any(turn.has_left and turn.outcome in (None, "failed") for turn in so_far.turns.values()):
        findings += topology.waive(takeover.check_flags(topology, so_far, ("health_command",)))
    run.report(findings)
    if errors_in(findings):
        raise Refused.over(findings)


def _open_own_journal(run: Run, held: FoundRun) -> bool:
    """The journal has the run's own commands. If it needs a Python function again, the lock has to do."""
    if not (held.journal and held.progress_in_journal) or held.progress.finished:
        return False
    try:
        resume.open_journal(run, held.journal)
    except UsageError:
        return False
    given = {name: value for name, value in run.typed.flags.items() if name not in (*_WHO, "allow", "ignore")}
    run.request = run.request.with_flags(**given, resume=True)
    run.recorder.emit(events.RunResumed(command_line(run.typed), run.typed.task))
    return True


def _with_own_settings(request: Request, held: FoundRun) -> Request:
    """If the run was on this machine, its journal has the commands that the lock is not trusted for."""
    hosts, known = {entry.host for entry in held.what_it_says.plan}, request.registry.reader.known
    ours = (started for _, started in past_runs() if started.run_id in held.ids)
    if not (started := next((it for it in ours if hosts.intersection(it.hosts)), None)):
        return request

    def usable(layer: str) -> dict[str, object]:
        stored = msgspec.convert(started.options.get(layer, {}), dict[str, object])
        return {name: it for name, it in stored.items() if it is not None and name in known.keys() - _WHO}

    return replace(
        request, flags={**usable("flags"), **request.flags}, config={**usable("config"), **request.config}
    )


def _intent(held: FoundRun, progress: Progress) -> str:
    hosts = f"check and put back {listed(progress.in_hand)}, and " if progress.in_hand else ""
    return f"it would {hosts}end {held.record}"


def _bring_back(run: Run, changes: Changes) -> None:
    progress, survey = changes.recorder.progress, changes.topology.survey
    rebuild_changes(changes)
    expire_silences(changes)
    abandon_preparations(changes)
    to_return = progress.in_hand
    if run.typed.task == PUT_BACK:  # Even if the run had skipped it.
        to_return = list(dict.fromkeys((*to_return, *progress.left_out)))
    for host in (host for host in to_return if host not in survey.members):
        why = survey.troubles[host].message if host in survey.troubles else "this command does not name it"
        has_left = progress.hosts[host].has_left or host in progress.left_out
        changes.recorder.emit(events.HostEnded(host, "failed" if has_left else "untouched", why))
    reachable = [host for host in to_return if host in survey.members]
    sequences = sequences_for(run.request, changes, reachable)
    each(HostSequence.bring_back, sequences, width=max(len(reachable), 1))
    for host in progress.left_out:
        if host in (*progress.in_hand, *progress.skipped):
            leave_out(changes, host)
        else:  # A move, which takes no host out of service.
            changes.undo_the_rest(host)
    end_clusters(changes)
    note_placement(changes)
