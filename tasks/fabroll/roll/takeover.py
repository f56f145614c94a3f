"""Taking a run up with nothing but its lock, or a left-out host's record, to go by."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec

from fabroll.extension.health import has_health_check
from fabroll.inventory.selection import TierMemory
from fabroll.inventory.settings import CORE_SETTINGS, flag_for
from fabroll.inventory.values import listed
from fabroll.model import events
from fabroll.model.errors import Failed, Refused, UsageError
from fabroll.model.findings import Code, Finding, Rule
from fabroll.model.sentences import and_list
from fabroll.roll.description import planned_checks, planned_settings, planned_tiers, without_commands
from fabroll.roll.found_runs import Found, FoundRun
from fabroll.roll.journal import Journal, JournalError
from fabroll.roll.lock_record import LockCode
from fabroll.roll.next_command import from_anywhere, with_unnamed_hosts
from fabroll.roll.progress import Progress
from fabroll.roll.rebuilding import from_lock, rebuilt
from fabroll.roll.request import Request, command_line
from fabroll.roll.run import Run
from fabroll.roll.so_far import HEALTH_CHECKS, RunSoFar, is_set, split_place
from fabroll.roll.topology import Topology

_NEEDED = ("while_drained", "drain_command", "leader_command", "blocking_alerts")


class TakeOverCode(Code):
    HOST_NOT_NAMED = Rule("Name that host as the run did. If it is gone for good, allow this finding.")
    FLAG_NEEDED = Rule("Run the command again with that flag. To go on without it, allow this finding.")
    FLAG_DIFFERS = Rule("If the run's original flag should still apply, add it to this command.", "warning")
    HOST_STATE_UNKNOWN = Rule(
        "When that host is back and this run is over, run `put-back` on it.", skippable=True
    )


def the_one_run(run: Run, found: Found) -> FoundRun | None:
    """An unfinished one if there is one, and otherwise what is left of one that is over."""
    runs = found.unfinished or found.runs[:1]
    if runs[1:]:
        run.next_command = from_anywhere(run.typed, "status")
        message = f"these hosts have {len(runs)} unfinished runs: {listed([it.record.run_id for it in runs])}"
        raise Refused.over([LockCode.LOCKED.finding(None, message, "Name only the hosts of one of them.")])
    if runs:
        runs[0].refuse_if_live()
    return runs[0] if runs else None


def with_values_of(request: Request, so_far: RunSoFar, names: Collection[str]) -> Request:
    """As the weakest source of settings. None of these is a command."""
    memories = {tier: TierMemory(config=so_far.of_tier(tier).checked_values(names)) for tier in so_far.tiers}
    return replace(request, config={**so_far.checked_values(names), **request.config}, memories=memories)


def check_all_named(run: Run, topology: Topology, found: FoundRun) -> list[Finding]:
    """A host that is not asked may have a later copy of the lock. None is asked on the lock's word alone."""
    so_far, survey = found.what_it_says, topology.survey
    drained_on = so_far.balancers if so_far.changes or run.request.roster().settings.take_over else ()
    wanted = (
        *(() if found.is_record else found.hosts_with_a_copy),
        *drained_on,
        *(made.host for made in so_far.changes if made.host),
    )
    missing = [
        it for it in dict.fromkeys(wanted) if it not in survey.hosts and it not in survey.settings.skip
    ]
    findings = topology.waive(
        TakeOverCode.HOST_NOT_NAMED.finding(
            host, f"{host} is part of the run, but this command does not name it"
        )
        for host in missing
    )
    if unnamed := [it.host for it in findings if it.severity == "error" and it.host]:
        run.next_command = with_unnamed_hosts(run.typed, so_far, unnamed)
    return findings


def check_flags(topology: Topology, so_far: RunSoFar, names: Collection[str]) -> Iterator[Finding]:
    settings = [entry.settings for entry in topology.survey.roster.targets]
    run = f"the tier {topology.name} of the run" if topology.name else "the run"
    for name in (name for name in names if name in so_far.given):
        if name in CORE_SETTINGS and not any(is_set(it, name) for it in settings):
            is_unchecked = name in HEALTH_CHECKS and not all(map(has_health_check, settings))
            is_needed = is_unchecked or name in _NEEDED
            code = TakeOverCode.FLAG_NEEDED if is_needed else TakeOverCode.FLAG_DIFFERS
            remedy = _for_one_tier(topology.name, name) if topology.name else None
            yield code.finding(None, f"{run} had {flag_for(name)}, but this command does not", remedy)
    for name, was in so_far.checked_values(names).items():
        if is_set(topology.settings, name) and getattr(topology.settings, name) != was:
            yield TakeOverCode.FLAG_DIFFERS.finding(None, f"{run} had another value for {flag_for(name)}")


def check_same_services(topology: Topology, so_far: RunSoFar, to_come: Collection[str]) -> Iterator[Finding]:
    """Told of no services, fabroll restarts those that it finds, and that may be a database."""
    for entry in (it for it in so_far.plan if it.host in to_come):
        tier = topology.tier_of(entry.host)
        if tier.settings.reboots or tier.survey.hosts[entry.host].settings.units:
            continue
        found = [service.name for service in tier.services_of(entry.host)]
        if found and not set(entry.services) <= set(found):
            message = (
                f"the run was to restart {and_list(entry.services)} on {entry.host}, "
                f"but this command would restart {and_list(found)}"
            )
            remedy = "Name the same services as the run did, as with --units."
            yield from tier.waive([TakeOverCode.FLAG_NEEDED.finding(entry.host, message, remedy)])


def _for_one_tier(tier: str, name: str) -> str:
    return (
        f"Set fabroll_{name} for the group {tier} in the inventory, or give the flag if every tier had it. "
        "To go on without it, allow this finding."
    )


def why_not_alike(topology: Topology, so_far: RunSoFar) -> str | None:
    """If this command would do something else to a host than the run was going to."""
    if so_far.tiers and not topology.survey.roster.tiers:
        return (
            f"it restarts the groups {so_far.groups} as tiers, and this command has no inventory with those"
        )
    for entry in so_far.plan:
        was, tier = so_far.of_tier(entry.tier).mode, topology.tier_of(entry.host)
        if tier in topology.tiers and was != tier.settings.mode:
            subject = f"its tier {entry.tier}" if entry.tier else "it"
            return f"{subject} runs in {was} mode, and this command in {tier.settings.mode} mode"
    return None


def check_no_other_targets(topology: Topology, so_far: RunSoFar) -> Iterator[Finding]:
    planned = {entry.host for entry in so_far.plan}
    if others := [entry.name for entry in topology.survey.roster.targets if entry.name not in planned]:
        message = f"the run's plan does not include {listed(others)}, and a take-over adds no hosts"
        yield TakeOverCode.FLAG_DIFFERS.finding(None, message, "Start another run for them afterwards.")


def check_account_is_latest(found: FoundRun) -> Iterator[Finding]:
    """Each change is noted on its own host and on one other, and both may be down."""
    silent = [host for place in found.unread if (host := split_place(place)[0])]
    is_shared = any(len(store.guards) != 1 for store, _ in found.copies)  # Such a place gets every change.
    for host in silent if silent[1:] and not (is_shared or found.is_record) else ():
        message = (
            f"{host} may hold a newer copy of the lock, "
            "so fabroll cannot tell whether it was restarted or left out of service"
        )
        yield TakeOverCode.HOST_STATE_UNKNOWN.finding(host, message)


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


def planned_again(run: Run, topology: Topology, plan: tuple[events.PlanEntry, ...]) -> events.Planned:
    settings = planned_settings(topology, run.request.registry.reader.known)
    checks, typed = planned_checks(topology), command_line(run.typed)
    return events.Planned(
        topology.settings.mode, plan, (), settings, checks, typed, planned_tiers(topology, plan)
    )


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
        ending = events.RunEnded("interrupted", f"it was continued as run {progress.started.run_id}", False)
        with suppress(BlockingIOError, JournalError, UsageError):
            journal = Journal(found.journal)
            journal.write(ending, sync=True)
            journal.close()
