"""Finding a cluster's unfinished run, and taking it up again with the options that it had."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fabroll.clusters.generic import Generic
from fabroll.hosts.facts import read_boot
from fabroll.hosts.host import Host
from fabroll.hosts.survey import Survey, take_survey
from fabroll.hosts.systemd import read_system
from fabroll.hosts.waiting import wait
from fabroll.inventory.roster import Roster
from fabroll.model import events
from fabroll.model.errors import Refused, UsageError, WaitExpired
from fabroll.model.findings import Code, Finding, Rule
from fabroll.roll.journal import Journal, is_live, past_runs, read_journal
from fabroll.roll.lock_record import LockCode
from fabroll.roll.progress import OWN_CHANGES, Progress
from fabroll.roll.request import Request, command_line, restored
from fabroll.roll.run import Run
from fabroll.roll.topology import Topology


class ResumeCode(Code):
    OTHER_MACHINE = Rule("Check that the name still means the same host; allow this if it was reinstalled.")
    CLUSTER_GONE = Rule("Start its software, or pass its Python type as clusters=, or --allow cluster-gone.")
    FLAG_IGNORED = Rule("To roll with other settings, give this run up with `unlock` first.", "warning")
    ABANDONED_RUN = Rule("See what it left changed with the `report` task.", "warning")


def latest_run(names: Collection[str], machines: Collection[str] = ()) -> tuple[Path, Progress] | None:
    """The last roll of any of these hosts that got as far as changing or locking something."""
    for path, started in past_runs():
        if any(host in names or machine in machines for host, machine in started.machines.items()):
            progress = Progress(read_journal(path))
            if progress.plan and (progress.ever_changed or not progress.finished):
                return path, progress
    return None


def check_earlier_run(survey: Survey) -> Iterator[Finding]:
    """For a run whose lock is gone. While it has its lock, the lock speaks for it."""
    with suppress(UsageError):  # A damaged journal of another run is no reason to refuse this one.
        found = latest_run((), {survey.facts[host].machine for host in survey.members})
        if found and not found[1].finished and not is_live(found[0]):
            yield ResumeCode.ABANDONED_RUN.finding(None, f"the earlier run {found[0].stem} is unfinished")


def take_up(run: Run, roster: Roster) -> list[Finding]:
    """Open the unfinished run's journal, and give `run` its progress and its original request."""
    path = _find_unfinished(run.request, roster)
    try:
        run.recorder.journal = Journal(path)
    except BlockingIOError:
        finding = LockCode.LOCKED.finding(None, f"run {path.stem} is still live on this machine")
        raise Refused.over([finding]) from None
    past = read_journal(path)  # Again, now that nobody else can add to it.
    progress = Progress(past)
    if progress.finished or not progress.started:
        raise UsageError(f"run {path.stem} has just been finished by another command")
    resumed = events.RunResumed(command_line(run.request))  # As it was typed.
    run.request, ignored = restored(
        replace(run.request, task=progress.started.task), progress.started.options
    )
    if run.request.roster().settings.dry_run:
        run.recorder.journal.close()
        run.recorder.journal = None
    run.recorder.progress = progress
    run.request.recall(past)
    run.recorder.emit(resumed)
    message = "{} is ignored: a resumed run keeps its settings"
    return [ResumeCode.FLAG_IGNORED.finding(None, message.format(flag)) for flag in ignored]


def await_hosts_in_hand(run: Run, roster: Roster) -> None:
    """One may still be rebooting. If it never answers, the survey will say so."""
    progress = run.recorder.progress
    for entry in roster.targets:
        if entry.name in progress.in_hand and progress.hosts[entry.name].committed:
            with suppress(WaitExpired):
                _await_steady(run, Host(entry, run.request.connect(entry.name, entry.login)))


def _await_steady(run: Run, host: Host) -> None:
    def look() -> str | None:
        read_boot(host)
        return "it is shutting down" if read_system(host).going_down else None

    what, emit = "it to answer", run.recorder.emit
    wait(what, look, host.settings.timeout, lambda saw: emit(events.Waiting(host.name, what, saw)))


def check_same_hosts(survey: Survey, started: events.RunStarted) -> Iterator[Finding]:
    if missing := set(started.hosts) - {entry.name for entry in survey.roster.targets}:
        raise UsageError(f"the inventory no longer has the run's hosts: {', '.join(sorted(missing))}")
    for host in survey.members:
        if started.machines.get(host, survey.facts[host].machine) != survey.facts[host].machine:
            yield ResumeCode.OTHER_MACHINE.finding(
                host, "its machine id is not the one that the run began with"
            )


def check_same_clusters(topology: Topology, progress: Progress) -> Iterator[Finding]:
    """Software that did not come back may leave no sign of its cluster, and the checks would go with it."""
    assert progress.started
    for kind, hosts in progress.started.hosts_by_type.items():
        gone = set(hosts).intersection(topology.survey.members).difference(topology.hosts_by_type[kind])
        for host in sorted(gone) if kind != Generic.__name__ else ():  # That one only takes what is left.
            message = f"its {kind} cluster is no longer found on it, so the checks of that would be missing"
            yield ResumeCode.CLUSTER_GONE.finding(host, message)
    if "cluster_types" not in progress.started.options:  # In an older journal, only the changes can tell.
        for name in sorted(progress.changed_clusters - {OWN_CHANGES, *(it.name for it in topology.clusters)}):
            message = f"the run changed the cluster {name}, which is not found now, so its checks are missing"
            yield ResumeCode.CLUSTER_GONE.finding(None, message)


def _find_unfinished(request: Request, roster: Roster) -> Path:
    found = latest_run({entry.name for entry in roster.targets})
    if found is None:  # The hosts may have been spelt differently then.
        found = latest_run(
            (), {facts.machine for facts in take_survey(roster, request.connect, {}).facts.values()}
        )
    if found is None or found[1].finished:
        raise UsageError(
            "there is nothing to resume: this machine has no journal of an unfinished run on these hosts"
        )
    return found[0]
