"""A restarted node's way back: as a member, then with its resources, then with replicas fit to lead."""

from dataclasses import replace

from fabroll.clusters.pacemaker import edits, placement
from fabroll.clusters.pacemaker.fitness import Fitness
from fabroll.clusters.pacemaker.gate import ailments
from fabroll.clusters.pacemaker.lookup import node_in
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools, View, status_on
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost
from fabroll.extension import Change, Failed, Turn, read_units

# A node that is soon back can meet its own old request to shut down, and obey. A second start cures that.
_MOST_STARTS = 2


def await_membership(turn: Turn, tools: Tools, stack: tuple[str, ...]) -> None:
    """Many clusters leave the stack out of the boot on purpose, so start whatever the boot did not."""
    host, node = tools.hosts[turn.host], tools.nodes[turn.host]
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
        return _why_absent(tools.status(), node) or _why_absent(status_on(host), node)

    turn.wait("it to rejoin the cluster", look)


def await_resources(turn: Turn, tools: Tools, before: View) -> None:
    node = tools.nodes[turn.host]
    # What waits for another host of the batch is for that host's turn to see to.
    all_there = nothing_lost(before.status, tools.view().cib.expected_stops if len(turn.leaving) > 1 else ())

    def goal(status: Status) -> str | None:
        return ailments(status).get(node) or _why_short(before.status, status, node) or all_there(status)

    await_rest(turn, tools, before, "the cluster to settle", goal)


def await_replicas(turn: Turn, tools: Tools, before: View, fitness: Fitness) -> None:
    if placement.promoted_clones(before.status):
        node = tools.nodes[turn.host]
        fitness.forget(node, before.status)
        turn.wait(
            "its replicas to be fit to lead",
            lambda: fitness.why_not_recovered(tools.view(), node),
            at_least=3 * max((it.score_interval for it in before.cib.primitives.values()), default=0),
        )


def forgetting_failed_instances(before: View, node: str) -> View:
    """A restart must cure those, so they are no part of how things were, also for a resumed run."""
    clones = {it.name for it in before.status.resources if it.cloned and not it.disabled}
    failures = tuple(
        it
        for it in before.status.failures
        if (it.node, it.action) != (node, "start") or it.resource.partition(":")[0] not in clones
    )
    return replace(before, status=replace(before.status, failures=failures))


def stand_aside(turn: Turn, tools: Tools, before: View) -> None:
    """Put a node that did not settle back in standby, unless the cluster has come to need it."""
    status, node = tools.status(), tools.nodes[turn.host]
    leads = any(node in nodes for nodes in placement.primaries(status).values())
    others = replace(status, resources=tuple(it for it in status.resources if node not in it.nodes))
    if not leads and not placement.stranded(before.status, others):
        turn.apply(edits.standby(node_in(status, node), tools.via))


def _why_absent(status: Status, name: str) -> str | None:
    node = status.node(name)
    if node is None or node.state not in ("online", "standby"):
        return f"{name} is {node.state if node else 'not listed'}"
    return None if status.dc and status.quorum else "the cluster has no designated controller or no quorum"


def _why_short(before: Status, status: Status, node: str) -> str | None:
    """A clone instance that fails to start leaves nothing stranded, only fewer."""
    new = (it for it in status.failures if it.node == node and it not in before.failures)
    missing = sorted({it.resource.partition(":")[0] for it in new} - set(placement.still_on(status, [node])))
    return f"{', '.join(missing)} does not start on it" if missing else None
