"""Emptying a node, or taking one clone off it."""

from fabroll.clusters.pacemaker import edits, placement
from fabroll.clusters.pacemaker.departure import Absence, predict_departure
from fabroll.clusters.pacemaker.lookup import node_in
from fabroll.clusters.pacemaker.rehearsal import rehearsing
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools, View
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost
from fabroll.extension import Change, Failed, HostError, Refused, Turn


def evacuate(turn: Turn, tools: Tools, before: View, clone: str | None = None) -> None:
    node, absence = node_in(before.status, tools.nodes[turn.host]), Absence(tools.via, clone)
    steering, stops = _plan(turn, tools, before, absence)
    all_there = nothing_lost(before.status, stops)

    def goal(now: Status) -> str | None:
        left = placement.still_on(now, [node.name], clone)
        return f"{', '.join(left)} is still on it" if left else all_there(now)

    try:
        if steering:
            turn.apply(steering)
        turn.apply(absence.of(node, stops))
        if clone is None and before.cib.standby_until_reboot.get(node.name):
            turn.apply(edits.keep_standby_until_reboot(node, tools.via))
        await_rest(turn, tools, before, "its resources to move", goal)
    finally:
        # Left in place, these bans would also hinder a real failover. A dead run may have left some too.
        for change in turn.made():
            if edits.is_steering(change):
                turn.undo(change)


def confirm_empty(turn: Turn, tools: Tools) -> None:
    status = tools.status()
    node = node_in(status, tools.nodes[turn.host])
    if not node.standby or placement.still_on(status, [node.name]):
        raise Failed("it is no longer in standby and empty; someone else is changing the cluster")


def _plan(turn: Turn, tools: Tools, before: View, absence: Absence) -> tuple[Change | None, list[str]]:
    """The bans to steer by, and what the operator has allowed to stop."""
    # The rest of the batch is leaving too, whether or not its threads have got as far.
    names = list(dict.fromkeys(tools.nodes_of([turn.host, *turn.leaving])))
    if not placement.still_on(before.status, names, absence.clone):
        return None, []
    nodes = [node_in(before.status, name) for name in names]
    pending = [name for name in tools.nodes_of(turn.pending) if name not in names]
    try:
        with rehearsing(tools) as rehearsal:
            departure = predict_departure(rehearsal, rehearsal.start, before.cib, absence, nodes, pending)
    except HostError as error:  # The gate has just rehearsed this, so only the steering is lost.
        turn.note(f"the cluster will choose where things go, since the rehearsal failed: {error}")
        return None, []
    # The cluster may have changed since the gate, and what is foreseen here is excused from now on.
    # What a batch would stop may have been reported, and allowed, under any of its hosts.
    settings, findings = tools.hosts[turn.host].settings, tools.by_host(departure.findings)
    if new := [it for it in findings if not settings.allows(it.code, it.host, *turn.leaving)]:
        raise Refused.over(new)
    was, will_be = before.status, departure.after.status
    return departure.steering, placement.stranded(was, will_be) + placement.unpromoted(was, will_be)
