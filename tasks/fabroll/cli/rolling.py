"""The tasks that take hosts out of service, the one that rehearses it, and the one that removes its lock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from fabroll.cli.reporting import reporting
from fabroll.cli.signature import CHANGING, LOOKING, READINESS, Signature, Target
from fabroll.cli.task import task
from fabroll.inventory.roster import parse_hosts
from fabroll.inventory.settings import ALERTING
from fabroll.model.errors import FabrollError, Failed, Stopped, UsageError
from fabroll.model.events import PlanEntry, PlannedSetting, PlannedTier
from fabroll.model.findings import Finding
from fabroll.output import answers
from fabroll.output.terminal import Terminal
from fabroll.roll import abort as ending
from fabroll.roll import rolling
from fabroll.roll.next_command import put_back_command
from fabroll.roll.progress import RollResult
from fabroll.roll.request import OUT_OF_SERVICE, Request
from fabroll.roll.rolling import one_host_out, roll
from fabroll.roll.unlock import Unlocked, unlock_hosts

_DRAINING = ("load_balancer", "leader_command", "drain_command", "restore_command", "drain_timeout")
_AROUND_A_HOST = (*LOOKING, *READINESS, *_DRAINING, "before_host", "after_host", "ignore", *ALERTING)
_PATCHING = ("prepare", "while_drained", "while_drained_timeout")
_ONE_HOST = (*_AROUND_A_HOST, *CHANGING, *_PATCHING, "units", "restore_placement")
_PACE = ("batch", "batch_by", "parallel", "stop_after", "pause", "until", "between")
_MANY_HOSTS = (*_ONE_HOST, "mode", "only_if_needed", *_PACE)
_NO_RESTART = (*_AROUND_A_HOST, *CHANGING, "units")
_RESUMING = ("resume", "skip", "take_over")

_REPORT = {"report": "Write a report of the run to this HTML file, even if the run fails."}
_FORGET = {
    "forget": "Remove only the record that a run left this host out of service, and no lock. Use it for a "
    "host that is gone for good, and name the remaining hosts with -H."
}
_NOTHING_DONE = {"outcome": "refused", "done": [], "failed": [], "skipped": [], "untouched": []}


@task(Terminal.summary, (*_MANY_HOSTS, *_RESUMING), _REPORT, json_on_error=_NOTHING_DONE)
def rolling_restart(request: Request) -> RollResult:
    """Restart or reboot the hosts one at a time, without taking the service down.

    fabroll checks every host, shows its plan, and asks you to confirm before it changes anything.

    Examples:
      # See what a reboot of three hosts would do, and change nothing.
      fabroll -H m1,m2,m3 rolling-restart --mode reboot --dry-run

      # Restart nginx on hosts that are behind HAProxy.
      fabroll -H w1,w2,w3 rolling-restart --units nginx --load-balancer lb \\
        --health-url 'http://{host}/healthz'

      # Upgrade and reboot two groups of an Ansible inventory, one after the other.
      fabroll rolling-restart --inventory hosts.ini --group web,db --mode reboot \\
        --while-drained 'apt-get -y upgrade'

      # Continue a run that has stopped.
      fabroll -H m1,m2,m3 rolling-restart --resume

      # Continue it without a host that will not come back.
      fabroll -H m1,m2,m3 rolling-restart --resume --skip m2
    """
    return _roll_and_report(request)


@task(Terminal.summary, (*_ONE_HOST, "only_if_needed", *_RESUMING), _REPORT, json_on_error=_NOTHING_DONE)
def reboot(request: Request) -> RollResult:
    """Reboot one host, with all the checks of a rolling restart.

    Examples:
      # Reboot m1, provided that m2 and m3 can carry the service.
      fabroll -H m1 reboot --peers m2,m3
    """
    return _roll_and_report(_for_one_host(request, "system"))


@task(Terminal.summary, (*_ONE_HOST, *_RESUMING), _REPORT, json_on_error=_NOTHING_DONE)
def restart_services(request: Request) -> RollResult:
    """Restart the services on one host, with all the checks of a rolling restart.

    Examples:
      # Drain w1 in HAProxy, restart nginx, and put w1 back.
      fabroll -H w1 restart-services --units nginx --load-balancer lb
    """
    return _roll_and_report(_for_one_host(request, "services"))


@task(Terminal.summary, _NO_RESTART, _REPORT, json_on_error=_NOTHING_DONE)
def take_out(request: Request) -> RollResult:
    """Take one host out of service for as long as you need.

    Its cluster stays locked, so nobody can start a roll, until you run put-back.

    Examples:
      # Take m1 out to replace a disk.
      fabroll -H m1 take-out --peers m2,m3 --ticket 'new disk'

      # Take out a host that is behind HAProxy.
      fabroll -H w1 take-out --peers w2,w3 --load-balancer lb
    """
    request = _for_one_host(request, "system").with_flags(only_if_needed=False)
    return _roll_and_report(request, rolling.take_out)


@task(Terminal.summary, _NO_RESTART, _REPORT, json_on_error=_NOTHING_DONE)
def put_back(request: Request) -> RollResult:
    """Check that a host is healthy, and put it back in service.

    Use this after take-out, or for a host that a run had to leave out. It works from any machine.

    Examples:
      # Put m1 back after its repair.
      fabroll -H m1 put-back --peers m2,m3

      # Put back a host that is behind HAProxy.
      fabroll -H w1 put-back --peers w2,w3 --load-balancer lb
    """
    _for_one_host(request, "system")
    return _roll_and_report(request, ending.put_back)


@task(Terminal.summary, _NO_RESTART, _REPORT, json_on_error=_NOTHING_DONE)
def abort(request: Request) -> RollResult:
    """End an unfinished run, and restart no more hosts.

    fabroll puts back each host that is healthy, names any that is not, and releases the lock.
    It works from any machine. An aborted run cannot be resumed.

    Examples:
      # End the run on these hosts.
      fabroll -H m1,m2,m3 abort

      # End a run on hosts that are behind HAProxy.
      fabroll -H w1,w2,w3 abort --load-balancer lb
    """
    return _roll_and_report(request, ending.abort)


def _roll_and_report(request: Request, work: Callable[[Request], RollResult] = roll) -> RollResult:
    page = request.arguments["report"]
    with nullcontext(request) if page is None else reporting(request, page) as request:
        return work(request)


def _for_one_host(request: Request, mode: str) -> Request:
    request = request.with_flags(mode=mode)
    if (count := len(request.roster().targets)) != 1:
        advice = "Name the others with --peers, or use rolling-restart"
        raise UsageError(f"{request.task} takes exactly one host, not {count}. {advice}")
    return request


@dataclass(frozen=True)
class Validation:
    healthy: bool
    findings: list[Finding]
    plan: list[PlanEntry]
    settings: list[PlannedSetting] = field(default_factory=list)
    tiers: list[PlannedTier] = field(default_factory=list)

    @classmethod
    def of(cls, result: RollResult, *, healthy: bool) -> "Validation":
        return cls(healthy, result.findings, result.plan, result.settings, result.tiers)


def _show_validation(terminal: Terminal, validation: Validation) -> None:
    terminal.line("Ready to roll." if validation.healthy else "Not ready to roll.")


@task(_show_validation, _MANY_HOSTS, json_on_error={"healthy": False})
def validate(request: Request) -> Validation:
    """Make every check of a rolling restart and show its plan, but change nothing.

    Examples:
      # Find out whether these hosts could be rebooted now.
      fabroll -H m1,m2,m3 validate --mode reboot
    """
    try:
        result = roll(request.with_flags(dry_run=True))
    except FabrollError as error:
        if isinstance(error.result, RollResult):
            error.result = Validation.of(error.result, healthy=False)
        raise
    return Validation.of(result, healthy=True)


@task(answers.show_unlocked, (*LOOKING, "load_balancer", "dry_run", "yes"), _FORGET)
def unlock(request: Request) -> Unlocked:
    """Remove the lock of a run that has died, and list what the run left changed.

    unlock does not undo those changes. Try abort first, which does.

    unlock cannot tell whether the run is still going on another machine, and it does not ask you
    to confirm. Check with the operator whom `status` names before you use it.

    Examples:
      # Remove the lock from these hosts.
      fabroll -H m1,m2,m3 unlock

      # Forget w2, which a run left out of service and which is gone for good.
      fabroll -H w1,w3 unlock --forget w2 --load-balancer lb
    """
    forget = [login.address for login in parse_hosts(request.arguments["forget"])]
    return unlock_hosts(request, forget)


@contextmanager
def out_of_service(target: Target = None, /, **options: Any) -> Iterator[None]:
    """Lock, gate, hand over and drain one host; run the block; then wait until it is ready, and restore it.

    If the block raises, so does this, and the host stays out of service until `put-back` returns it.
    """
    if options.get("dry_run"):
        raise UsageError("out_of_service cannot skip its block, so it has no dry_run. Use validate instead")
    settings = (*_AROUND_A_HOST, "units", "allow", "dry_run", "ticket")
    raised: BaseException | None = None
    try:
        with Signature(OUT_OF_SERVICE, settings).prepare_from_python(target, options) as request:
            request = _for_one_host(request, "system").with_flags(only_if_needed=False)
            with one_host_out(request):
                try:
                    yield
                except (Exception, KeyboardInterrupt, SystemExit) as error:
                    raised = error
                    raise Failed(f"its out_of_service block raised {type(error).__name__}") from error
    except Stopped as stopped:
        if raised is None or not isinstance(stopped.result, RollResult):
            raise
        how = put_back_command(request, request.roster().targets[0].name)
        if options.get("clusters") or any(map(callable, {**request.config, **request.flags}.values())):
            how = "call fabroll.put_back from Python, with the same arguments"
        note = f"{stopped}, so it stays out of service. To put it back: {how}"
        raised.__dict__.setdefault("__notes__", []).append(note)  # As add_note does, from Python 3.11.
    if raised:
        raise raised
