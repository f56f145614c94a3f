"""The tasks that roll hosts, and the one that rehearses it."""

from contextlib import nullcontext
from dataclasses import dataclass

from fabroll.cli import flags
from fabroll.cli.definition import Definition
from fabroll.cli.invocation import Invocation
from fabroll.cli.reporting import reporting
from fabroll.cli.task import ClusterTask
from fabroll.model.errors import FabrollError, UsageError
from fabroll.model.events import PlanEntry
from fabroll.model.findings import Finding
from fabroll.output.terminal import Terminal
from fabroll.roll.result import RollResult
from fabroll.roll.rolling import roll

_REPORT = {"report": "Write a self-contained HTML page about the run to this file, however it ends."}
_NOTHING_DONE = {"outcome": "refused", "done": [], "failed": [], "skipped": [], "untouched": []}


@dataclass(frozen=True)
class Validation:
    healthy: bool
    findings: list[Finding]
    plan: list[PlanEntry]


def _rolling_restart(call: Invocation, **fixed_flags: object) -> RollResult:
    """Restart or reboot the hosts one at a time, without taking the service down."""
    page = call.arguments["report"]
    with nullcontext() if page is None else reporting(call, page):
        return roll(call.request(**fixed_flags))


def _reboot(call: Invocation) -> RollResult:
    """Reboot exactly one host, with the lock, the gate, the drain and the proof of a whole roll."""
    return _one_host(call, "system")


def _restart_services(call: Invocation) -> RollResult:
    """Restart the services on exactly one host, with the lock, the gate and the drain of a whole roll."""
    return _one_host(call, "services")


def _one_host(call: Invocation, mode: str) -> RollResult:
    if (count := len(call.request(mode=mode).roster().targets)) != 1:
        advice = "name the others with --peers, or use rolling-restart"
        raise UsageError(f"{call.task} takes exactly one host, not {count}; {advice}")
    return _rolling_restart(call, mode=mode)


def _validate(call: Invocation) -> Validation:
    """Make every check of a rolling restart and show its plan. Changes nothing."""
    try:
        result = roll(call.request(dry_run=True))
    except FabrollError as error:
        if isinstance(error.result, RollResult):
            error.result = Validation(False, error.result.findings, error.result.plan)
        raise
    return Validation(True, result.findings, result.plan)


def _show_validation(terminal: Terminal, validation: Validation) -> None:
    terminal.line("Ready to roll." if validation.healthy else "Not ready to roll.")


rolling_restart = ClusterTask(
    Definition("rolling-restart", _rolling_restart, Terminal.summary, flags.ROLL, _REPORT, _NOTHING_DONE)
)
reboot = ClusterTask(Definition("reboot", _reboot, Terminal.summary, flags.REBOOT, _REPORT, _NOTHING_DONE))
restart_services = ClusterTask(
    Definition(
        "restart-services",
        _restart_services,
        Terminal.summary,
        flags.RESTART_SERVICES,
        _REPORT,
        _NOTHING_DONE,
    )
)
validate = ClusterTask(
    Definition("validate", _validate, _show_validation, flags.VALIDATE, json_on_error={"healthy": False})
)
