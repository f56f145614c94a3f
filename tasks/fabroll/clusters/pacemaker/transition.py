"""Waiting for Pacemaker, by what it is seen to have done rather than by a command's return."""

from collections import defaultdict
from collections.abc import Callable, Collection

from fabroll.clusters.pacemaker import placement
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools, View
from fabroll.extension import Failed, Turn

Goal = Callable[[Status], str | None]  # None once it is reached, otherwise what is missing.


def await_rest(turn: Turn, tools: Tools, before: View, what: str, goal: Goal) -> None:
    """Until the goal is reached and the scheduler has nothing left to do. Idle alone is not healthy."""
    is_far = False

    def look() -> str | None:
        nonlocal is_far
        if is_far:  # A status costs much less than the scheduler's word, and is enough to tell "not yet".
            status = tools.status()
            if not _new_failures(before.status, status) and (
                missing := _why_unsteady(status) or goal(status)
            ):
                return missing
        outlook = tools.outlook()
        failures, missing = _new_failures(before.status, outlook.status), goal(outlook.status)
        busy = _why_unsteady(outlook.status) or outlook.why_busy
        if missing and failures and not busy:
            raise Failed(f"{missing}: {'; '.join(failures)}")
        is_far = bool(missing or busy)
        return busy or missing

    turn.wait(what, look, at_least=patience(before))


def nothing_lost(before: Status, excused: Collection[str] = ()) -> Goal:
    def goal(status: Status) -> str | None:
        if lost := [name for name in placement.stranded(before, status) if name not in excused]:
            return f"{', '.join(lost)} runs nowhere"
        if lost := [name for name in placement.unpromoted(before, status) if name not in excused]:
            return f"{', '.join(lost)} has no promoted instance"
        return None

    return goal


def patience(view: View) -> float:
    """As long as the cluster itself would wait. A group's members take their turns; the rest overlap."""
    enabled = {resource.name for resource in view.status.resources if not resource.disabled}
    chains: dict[str, float] = defaultdict(float)
    for primitive in view.cib.primitives.values():
        if primitive.id in enabled:
            chains[primitive.parents[0] if primitive.parents else primitive.id] += primitive.patience
    return max(chains.values(), default=0)


def _new_failures(before: Status, status: Status) -> list[str]:
    """Raises for those that waiting cannot mend."""
    failures = [failure for failure in status.failures if failure not in before.failures]
    said = [f"the {it.action} of {it.resource} failed on {it.node} ({it.reason})" for it in failures]
    if unclean := [node.name for node in status.nodes if node.unclean]:
        raise Failed("; ".join([f"{', '.join(unclean)} is unclean", *said]))
    if any(failure.action == "stop" for failure in failures):
        raise Failed("; ".join(said))
    return said


def _why_unsteady(status: Status) -> str | None:
    if status.dc is None:
        return "the cluster has no designated controller"
    pending = [f"{it.name} has a {it.pending} under way" for it in status.resources if it.pending]
    return "; ".join(dict.fromkeys(pending)) or None
