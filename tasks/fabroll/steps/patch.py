"""--while-drained: the operator's command, run so that it outlives a dropped connection."""

from fabroll.hosts.hooks import call_hook, hook_command
from fabroll.hosts.host import Host
from fabroll.hosts.jobs import SECONDS_TO_DIE, Job
from fabroll.inventory.values import Hook
from fabroll.model.cluster import Turn
from fabroll.model.errors import Failed


def patch(turn: Turn, host: Host, hook: Hook) -> None:
    """Run it, or on resuming wait for the one that was left running. The caller undoes what is left."""
    if callable(hook):
        call_hook("while_drained", hook, host)
        return
    limit, job = host.settings.while_drained_timeout, Job(host, "while-drained")
    job.launch(turn, f"--while-drained has been started on {host.name}", hook_command(hook, host.name), limit)
    turn.wait("--while-drained to end", job.why_not_over, limit=limit + SECONDS_TO_DIE)
    outcome = job.outcome()
    if outcome.stdout.strip():
        turn.note(outcome.stdout.rstrip())
    if not outcome.ok:
        turn.undo_all()  # So that --resume runs it afresh.
        raise Failed(f"--while-drained failed: {outcome.complaint}")
