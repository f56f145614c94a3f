"""The task that removes a dead run's lock."""

from fabroll.cli import flags
from fabroll.cli.definition import Definition
from fabroll.cli.invocation import Invocation
from fabroll.cli.task import ClusterTask
from fabroll.output import answers
from fabroll.roll.unlock import Unlocked, remove_lock


def _unlock(call: Invocation) -> Unlocked:
    """Remove the lock of a run that is dead, and list what that run left changed."""
    return remove_lock(call.site(mode="system"))


unlock = ClusterTask(
    Definition("unlock", _unlock, answers.show_unlocked, (*flags.LOOKING, *flags.BALANCING, "dry_run", "yes"))
)
