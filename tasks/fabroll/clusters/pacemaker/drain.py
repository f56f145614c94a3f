"""Draining a node and bringing it back, judged by what Pacemaker is seen to have done."""

from collections.abc import Callable, Collection
from dataclasses import replace

from fabroll.clusters.pacemaker import edits
from fabroll.clusters.pacemaker.client import Client, Snapshot, status_on
from fabroll.clusters.pacemaker.codes import HealthCode
from fabroll.clusters.pacemaker.health import unhealthy_nodes
from fabroll.clusters.pacemaker.prediction import Simulator
from fabroll.clusters.pacemaker.replicas import ScoreHistory
from fabroll.clusters.pacemaker.status import Resource, Status
from fabroll.extension import Change, Failed, HostError, Refused, Settings, Turn, rank_successors, read_units

Goal = Callable[[Status], str | None]  # None once it is reached, otherwise what is missing.

# A node that is soon back can meet its own old request to shut down, and obey. A second start cures that.
_MOST_STARTS = 2


def empty_node(turn: Turn, client: Client, before: Snapshot, clone: str | None = None) -> None:
    """Of everything, or of one clone."""
    node = before.status.require_node(client.nodes[turn.host])
    steering, stops = _plan_drain(turn, client, before, clone)
    all_there = nothing_lost(before.status, stops)

    def goal(now: Status) -> str | None:
        left = now.active_on([node.name], clone)
        return f"{', '.join(left)} is still on it" if left else all_there(now)

    try:
        if steering:
            turn.apply(steering)
        turn.apply(edits.take_off(node, client.via, clone, stops))
        if clone is None and before.cib.standby_until_reboot.get(node.name):
            turn.apply(edits.keep_standby_until_reboot(node, client.via))
        await_rest(turn, client, before, "its resources to move", goal)
    finally:
        # Left in place, these bans would also hinder a real failover. A dead run may have left some too.
        for change in turn.made():
            if edits.is_steering(change):
                turn.undo(change)


def await_membership(turn: Turn, client: Client, stack: tuple[str, ...]) -> None:
    """Many clusters leave the stack out of the boot on purpose, so start whatever the boot did not."""
    host, node = client.hosts[turn.host], client.nodes[turn.host]
    starts = 0

    def start_what_is_idle() -> None:
        nonlocal starts
        if idle := [unit for unit in read_units(host, stack) if unit.at_rest and not unit.active]:
            if starts == _MOST_STARTS:
                raise Failed(f"its cluster stack does not stay up: {'; '.join(map(str, idle))}")
            names = [unit.name for unit in idle]
            start = ("systemctl", "start", "--no-block", "--", *names)
            turn.apply(Change(f"start {', '.join(names)}", (turn.host,), start))
            starts += 1

    def look() -> str | None:
        start_what_is_idle()
        # A peer's word first: a node that is cut off sees itself online too.
        return _why_absent(client.status(), node) or _why_absent(status_on(host), node)

    turn.wait("it to rejoin the cluster", look)


def await_resources(turn: Turn, client: Client, before: Snapshot) -> None:
    node = client.nodes[turn.host]
    # What waits for another host of the batch is for that host's turn to see to.
    may_share = len(turn.leaving) > 1 or client.hosts[turn.host].settings.resume
    excused = client.snapshot().cib.expected_stops if may_share else ()
    all_there = nothing_lost(before.status, excused)

    def goal(status: Status) -> str | None:
        its_trouble = unhealthy_nodes(status).get(node) or _why_not_started(before.status, status, node)
        return its_trouble or all_there(status)

    await_rest(turn, client, before, "the cluster to settle", goal)


def await_replicas(turn: Turn, client: Client, before: Snapshot, scores: ScoreHistory) -> None:
    if before.status.promoted_clones:
        node = client.nodes[turn.host]
        scores.forget(node, before.status)
        turn.wait(
            "its replicas to be fit to lead",
            lambda: scores.why_not_recovered(client.snapshot(), node),
            at_least=3 * max((it.score_interval for it in before.cib.primitives.values()), default=0),
        )


def without_failed_starts(before: Status, node: str) -> Status:
    """A restart must cure those, so they are no part of how things were, also for a resumed run."""
    cured = {(node, "start", it.name) for it in before.resources if it.cloned and not it.disabled}
    kept = (it for it in before.failures if (it.node, it.action, it.primitive) not in cured)
    return replace(before, failures=tuple(kept))


def with_all_running(before: Status, node: str, settings: Settings) -> Status:
    """How things were, for a resumed run: the first run began only with all running that was not allowed."""
    may_stop, may_lack_leader = map(settings.allows, (HealthCode.RESOURCE_STOPPED, HealthCode.NONE_PROMOTED))
    unpromoted = {it.outermost for it in before.resources if it.kept_unpromoted}

    def as_it_was(it: Resource) -> Resource:
        if it.disabled or (may_stop and not it.nodes):
            return it
        leads = it.promotable and not may_lack_leader and it.outermost not in unpromoted
        return replace(it, nodes=it.nodes or (node,), role="Promoted" if leads else it.role)

    return replace(before, resources=tuple(map(as_it_was, before.resources)))


def return_to_standby(turn: Turn, client: Client, before: Snapshot) -> None:
    """Put a node that did not settle back in standby, unless the cluster has come to need it."""
    status, node = client.status(), client.nodes[turn.host]
    leads = any(node in nodes for nodes in status.primaries.values())
    others = replace(status, resources=tuple(it for it in status.resources if node not in it.nodes))
    if not leads and not others.stopped_since(before.status):
        turn.apply(edits.standby(status.require_node(node), client.via))


def await_rest(turn: Turn, client: Client, before: Snapshot, what: str, goal: Goal) -> None:
    """Until the goal is reached and the scheduler has nothing left to do. Idle alone is not healthy."""
    has_missed = False

    def look() -> str | None:
        nonlocal has_missed
        if has_missed:  # A status costs much less than the scheduler's word, and is enough to tell "not yet".
            status = client.status()
            has_failed = _new_failures(before.status, status)
            if not has_failed and (missing := _why_unsteady(status) or goal(status)):
                return missing
        transition = client.transition()
        failures, missing = _new_failures(before.status, transition.status), goal(transition.status)
        busy = _why_unsteady(transition.status) or transition.why_busy
        if missing and failures and not busy:
            raise Failed(f"{missing}: {'; '.join(failures)}")
        has_missed = bool(missing or busy)
        return busy or missing

    turn.wait(what, look, at_least=before.longest_restart)


def nothing_lost(before: Status, excused: Collection[str] = ()) -> Goal:
    def goal(status: Status) -> str | None:
        if lost := [name for name in status.stopped_since(before) if name not in excused]:
            return f"{', '.join(lost)} runs nowhere"
        if lost := [name for name in status.unpromoted_since(before) if name not in excused]:
            return f"{', '.join(lost)} has no promoted instance"
        return None

    return goal


def _plan_drain(
    turn: Turn, client: Client, before: Snapshot, clone: str | None
) -> tuple[Change | None, list[str]]:
    """The bans to steer by, and what the operator has allowed to stop."""
    # The rest of the batch is leaving too, whether or not its threads have got as far.
    names = list(dict.fromkeys(client.nodes_of([turn.host, *turn.leaving])))
    if not before.status.active_on(names, clone):
        return None, []
    nodes = [before.status.require_node(name) for name in names]
    pending = rank_successors(turn, client.nodes.values(), client.host_of).pending[::-1]
    try:
        with Simulator(client, before.cib, clone) as simulator:
            predicted = simulator.drain(simulator.start, nodes, pending)
    except HostError as error:  # The gate has just simulated this, so only the steering is lost.
        turn.note(f"the cluster will choose where things go, since the simulation failed: {error}")
        return None, []
    # The cluster may have changed since the gate, and what is foreseen here is excused from now on.
    # What a batch would stop may have been reported, and allowed, under any of its hosts.
    settings, findings = client.hosts[turn.host].settings, client.by_host(predicted.findings)
    if new := [it for it in findings if not settings.allows(it.code, it.host, *turn.leaving)]:
        raise Refused.over(new)
    was, will_be = before.status, predicted.after.status
    return predicted.steering, will_be.stopped_since(was) + will_be.unpromoted_since(was)


def _why_absent(status: Status, name: str) -> str | None:
    node = status.node(name)
    if node is None or node.state not in ("online", "standby"):
        return f"{name} is {node.state if node else 'not listed'}"
    return None if status.dc and status.quorum else "the cluster has no designated controller or no quorum"


def _why_not_started(before: Status, status: Status, node: str) -> str | None:
    """A clone instance that fails to start leaves nothing stopped, only fewer instances."""
    new = (it for it in status.failures if it.node == node and it not in before.failures)
    missing = sorted({it.primitive for it in new} - set(status.active_on([node])))
    return f"{', '.join(missing)} does not start on it" if missing else None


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
