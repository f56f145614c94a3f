"""Emptying a node, or taking one clone off it."""

from fabroll.clusters.pacemaker import edits, placement
from fabroll.clusters.pacemaker.departure import Absence, predict_departure
from fabroll.clusters.pacemaker.rehearsal import rehearsing
from fabroll.clusters.pacemaker.status import Node, Status
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost
from fabroll.model.cluster import Turn
from fabroll.model.errors import Failed


def node_in(status: Status, name: str) -> Node:
    if node := status.node(name):
        return node
    raise Failed(f"the cluster has no node named {name}")


def evacuate(turn: Turn, tools: Tools, clone: str | None = None) -> list[str]:
    """Returns what was foreseen to stop for want of another node."""
    status, cib = tools.status(), tools.cib()
    node, absence = node_in(status, tools.nodes[turn.host]), Absence(tools.via, clone)
    steering, excused = None, []
    if placement.still_on(status, [node.name], clone):
        pending = [tools.nodes[host] for host in turn.pending if host in tools.nodes]
        with rehearsing(tools) as rehearsal:
            departure = predict_departure(rehearsal, rehearsal.start, cib, absence, [node], pending)
        steering, predicted = departure.steering, departure.after.status
        # The gate has refused these unless the operator allowed them.
        excused = placement.stranded(status, predicted) + placement.unpromoted(status, predicted)
    all_there = nothing_lost(status, excused)

    def goal(now: Status) -> str | None:
        left = placement.still_on(now, [node.name], clone)
        return f"{', '.join(left)} is still on it" if left else all_there(now)

    if steering:
        turn.apply(steering)
    try:
        turn.apply(absence.of(node))
        if clone is None and cib.standby_until_reboot.get(node.name):
            turn.apply(edits.keep_standby_until_reboot(node, tools.via))
        await_rest(turn, tools, cib, status, "its resources to move", goal)
    finally:
        if steering:  # Left in place, these bans would also hinder a real failover.
            turn.undo(steering)
    return excused
