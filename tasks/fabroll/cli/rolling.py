"""The tasks that roll hosts, the one that rehearses it, and the one that removes a dead run's lock."""

from contextlib import nullcontext
from dataclasses import dataclass

from fabroll.cli.definition import CHANGING, LOOKING, READINESS, Definition
from fabroll.cli.reporting import reporting
from fabroll.cli.task import ClusterTask
from fabroll.model.errors import FabrollError, UsageError
from fabroll.model.events import PlanEntry
from fabroll.model.findings import Finding
from fabroll.output import answers
from fabroll.output.terminal import Terminal
from fabroll.roll.progress import RollResult
from fabroll.roll.request import Request
from fabroll.roll.rolling import roll
from fabroll.roll.topology import Topology
from fabroll.roll.unlock import Unlocked, remove_lock

AROUND_A_HOST = (
    *("load_balancer", "leader_command", "drain_command", "restore_command", "drain_timeout"),
    *("before_host", "after_host"),
)
_ONE_HOST = (
    *LOOKING,
    *READINESS,
    *AROUND_A_HOST,
    *CHANGING,
    "units",
    "while_drained",
    "while_drained_timeout",
)
_MANY_HOSTS = (*_ONE_HOST, "mode", "only_if_needed", "batch", "batch_by", "stop_after", "pause", "until")

_REPORT = {"report": "Write a self-contained HTML page about the run to this file, however it ends."}
_NOTHING_DONE = {"outcome": "refused", "done": [], "failed": [], "skipped": [], "untouched": []}


@dataclass(frozen=True)
class Validation:
    healthy: bool
    findings: list[Finding]
    plan: list[PlanEntry]


def _rolling_restart(request: Request) -> RollResult:
    """Restart or reboot the hosts one at a time, without taking the service down."""
    page = request.arguments["report"]
    with nullcontext(request) if page is None else reporting(request, page) as request:
        return roll(request)


def _reboot(request: Request) -> RollResult:
    """Reboot exactly one host, with the lock, the gate, the drain and the proof of a whole roll."""
    return _rolling_restart(for_one_host(request, "system"))


def _restart_services(request: Request) -> RollResult:
    """Restart the services on exactly one host, with the lock, the gate and the drain of a whole roll."""
    return _rolling_restart(for_one_host(request, "services"))


def for_one_host(request: Request, mode: str) -> Request:
    request = request.with_flags(mode=mode)
    if (count := len(request.roster().targets)) != 1:
        advice = "name the others with --peers, or use rolling-restart"
        raise UsageError(f"{request.task} takes exactly one host, not {count}; {advice}")
    return request


def _validate(request: Request) -> Validation:
    """Make every check of a rolling restart and show its plan. Changes nothing."""
    try:
        result = roll(request.with_flags(dry_run=True))
    except FabrollError as error:
        if isinstance(error.result, RollResult):
            error.result = Validation(False, error.result.findings, error.result.plan)
        raise
    return Validation(True, result.findings, result.plan)


def _show_validation(terminal: Terminal, validation: Validation) -> None:
    terminal.line("Ready to roll." if validation.healthy else "Not ready to roll.")


def _unlock(request: Request) -> Unlocked:
    """Remove the lock of a run that is dead, and list what that run left changed."""
    return remove_lock(Topology.survey_for(request.with_flags(mode="system")))


unlock = ClusterTask(
    Definition("unlock", _unlock, answers.show_unlocked, (*LOOKING, "load_balancer", "dry_run", "yes"))
)
rolling_restart = ClusterTask(
    Definition(
        "rolling-restart",
        _rolling_restart,
        Terminal.summary,
        (*_MANY_HOSTS, "resume"),
        _REPORT,
        _NOTHING_DONE,
    )
)
reboot = ClusterTask(
    Definition(
        "reboot", _reboot, Terminal.summary, (*_ONE_HOST, "only_if_needed", "resume"), _REPORT, _NOTHING_DONE
    )
)
restart_services = ClusterTask(
    Definition(
        "restart-services",
        _restart_services,
        Terminal.summary,
        (*_ONE_HOST, "resume"),
        _REPORT,
        _NOTHING_DONE,
    )
)
validate = ClusterTask(
    Definition("validate", _validate, _show_validation, _MANY_HOSTS, json_on_error={"healthy": False})
)
