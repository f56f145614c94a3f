"""Taking a run up with nothing but its lock, or a left-out host's record, to go by."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec

from fabroll.extension.health import has_health_check
from fabroll.inventory.settings import flag_for
from fabroll.inventory.values import listed
from fabroll.model import events
from fabroll.model.errors import Failed, Refused, UsageError
from fabroll.model.findings import Code, Finding, Rule
from fabroll.roll.description import planned_checks, planned_settings, without_commands
from fabroll.roll.found_runs import Found, FoundRun
from fabroll.roll.journal import Journal, JournalError
from fabroll.roll.lock_record import STOP_IT_FIRST, LockCode
from fabroll.roll.next_command import from_anywhere, with_unnamed_hosts
from fabroll.roll.progress import Progress
from fabroll.roll.rebuilding import from_lock, rebuilt
from fabroll.roll.request import Request, command_line
from fabroll.roll.run import Run
from fabroll.roll.so_far import RunSoFar
from fabroll.roll.topology import Topology


class TakeOverCode(Code):
    HOST_NOT_NAMED = Rule("Name it as the run did. If it is gone for good, allow this.")
    PATCH_MISSING = Rule("Give --while-drained again, or allow this to go on without patching.")
    CHECK_MISSING = Rule("Give --health-command again, or allow this to put hosts back without it.")
    FLAG_MISSING = Rule("Give it again if it should still apply.", "warning")


def the_one_run(run: Run, found: Found) -> FoundRun | None:
    """An unfinished one if there is one, and otherwise what is left of one that is over."""
    runs = found.unfinished or found.runs[:1]
    if runs[1:]:
        run.next_command = from_anywhere(run.typed, "status")
        message = f"these hosts have {len(runs)} unfinished runs: {listed([it.record.run_id for it in runs])}"
        raise Refused.over([LockCode.LOCKED.finding(None, message, "Name only the hosts of one of them.")])
    if runs and runs[0].is_live:
        message = f"{runs[0].record}, is still live on this machine"
        raise Refused.over([LockCode.LOCKED.finding(None, message, STOP_IT_FIRST)])
    return runs[0] if runs else None


def with_values_of(request: Request, so_far: RunSoFar, names: Collection[str]) -> Request:
    """As the weakest source of settings. None of these is a command."""
    return replace(request, config={**so_far.checked_values(names), **request.config})


def check_all_named(
    run: Run, topology: Topology, found: FoundRun, *, is_record: bool = False
) -> list[Finding]:
    """A host that is not asked may have a later copy of the lock. None is asked on the lock's word alone."""
    so_far, survey = found.what_it_says, topology.survey
    drained_on = so_far.balancers if so_far.changes or run.request.roster().settings.take_over else ()
    wanted = (
        *(() if is_record else found.hosts_with_a_copy),
        *drained_on,
        *(made.host for made in so_far.changes if made.host),
    )
    missing = [
        it for it in dict.fromkeys(wanted) if it not in survey.hosts and it not in survey.settings.skip
    ]
    findings = topology.waive(
        TakeOverCode.HOST_NOT_NAMED.finding(host, "the run has this host, and this command does not name it")
        for host in missing
    )
    if unnamed := [it.host for it in findings if it.severity == "error" and it.host]:
        run.next_command = with_unnamed_hosts(run.typed, so_far, unnamed)
    return findings


def check_flags(topology: Topology, so_far: RunSoFar, names: Collection[str]) -> Iterator[Finding]:
    targets = topology.survey.roster.targets
    for name in (name for name in names if name in so_far.given):
        if not any(getattr(entry.settings, name) for entry in targets):
            code = TakeOverCode.PATCH_MISSING if name == "while_drained" else TakeOverCode.FLAG_MISSING
            if name == "health_command" and not all(has_health_check(entry.settings) for entry in targets):
                code = TakeOverCode.CHECK_MISSING
            yield code.finding(None, f"the run had {flag_for(name)}, and this command has not")


def progress_of(topology: Topology, so_far: RunSoFar, found: FoundRun) -> Progress:
    """As it would stand after the take-over."""
    return Progress([as_event(topology, so_far, found), events.Planned(so_far.mode, so_far.plan, ())])


def adopt(run: Run, topology: Topology, so_far: RunSoFar, found: FoundRun, planned: events.Planned) -> None:
    """For a run that has the lock. It can be resumed from its own journal once that has the plan."""
    recorder = run.recorder
    planned = msgspec.structs.replace(without_commands(planned), findings=tuple(recorder.progress.findings))
    placed = [] if so_far.placement is None else [events.Placed(so_far.placement)]
    for event in (as_event(topology, so_far, found), *placed, planned):  # Each has been shown already.
        recorder.write(event)
        recorder.progress.record(event)
    _close_old_journal(found, recorder.progress)


def as_if_in_hand(so_far: RunSoFar) -> RunSoFar:
    """For the record of a host that was left out, perhaps by --skip."""
    turns = {entry.host: so_far.turns.get(entry.host, events.TurnSoFar()) for entry in so_far.plan}
    in_hand = {host: msgspec.structs.replace(turn, outcome=None) for host, turn in turns.items()}
    return msgspec.structs.replace(so_far, turns=in_hand)


def planned_again(run: Run, topology: Topology, plan: tuple[events.PlanEntry, ...]) -> events.Planned:
    settings = planned_settings(topology, run.request.registry.reader.known)
    checks, typed = planned_checks(topology), command_line(run.typed)
    return events.Planned(topology.settings.mode, plan, (), settings, checks, typed)


def latest_so_far(topology: Topology, found: FoundRun, latest_progress: str) -> RunSoFar:
    """A first process that is still alive may have got further since the lock was read."""
    if not found.so_far:
        return found.what_it_says
    if not (so_far := RunSoFar.unpack(latest_progress)):
        raise Failed("the lock no longer says how far the run has come")
    return so_far.with_names_of(topology.survey)


def as_event(topology: Topology, so_far: RunSoFar, found: FoundRun) -> events.TakenOver:
    changes = tuple(rebuilt(topology, from_lock(made)) for made in so_far.changes)
    event = so_far.as_event(found.record.run_id, found.record.operator)
    return msgspec.structs.replace(event, outstanding=tuple(dict.fromkeys(changes)))


def _close_old_journal(found: FoundRun, progress: Progress) -> None:
    assert progress.started
    if found.journal and found.progress_in_journal and not found.progress.finished:
        ending = events.RunEnded("interrupted", f"it went on as run {progress.started.run_id}", False)
        with suppress(BlockingIOError, JournalError, UsageError):
            journal = Journal(found.journal)
            journal.write(ending, sync=True)
            journal.close()
