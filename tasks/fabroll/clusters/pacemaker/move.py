"""Moving one resource, by bans alone."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fabroll.clusters.pacemaker import edits, placement
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.evacuation import node_in
from fabroll.clusters.pacemaker.fitness import check_successors
from fabroll.clusters.pacemaker.rehearsal import rehearsing, score_swaps
from fabroll.clusters.pacemaker.status import Resource, Status
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost
from fabroll.model.changes import Change
from fabroll.model.cluster import Turn
from fabroll.model.errors import FabrollError, Failed, Refused, WaitExpired
from fabroll.model.findings import Finding


@dataclass(frozen=True)
class Move:
    name: str  # Of the group or clone around the resource, if it is in one.
    source: str
    destination: str
    bans: Change
    returns: bool  # Whether the cluster would move it on again once the bans are lifted.


def instances(status: Status, name: str) -> list[Resource]:
    if found := status.instances_of(name):
        return found
    known = ", ".join(dict.fromkeys(resource.name for resource in status.resources)) or "none"
    message = f"the cluster has no resource {name}; it has {known}"
    raise Refused.over([PacemakerCode.NO_SUCH_RESOURCE.finding(None, message)])


def active_node(status: Status, name: str) -> str:
    """Where a resource that should run once, or be promoted once, is."""
    parts = instances(status, name)
    promotable = any(part.promotable for part in parts)
    leading = [part for part in parts if part.role == "Promoted"] if promotable else parts
    nodes = sorted({node for part in leading for node in part.nodes})
    if len(nodes) == 1:
        return nodes[0]
    message = f"{name} {'is promoted' if promotable else 'runs'} on {' and '.join(nodes) or 'no node'}"
    raise Refused.over([PacemakerCode.NOT_RUNNING_ONCE.finding(None, message)])


def plan_move(tools: Tools, name: str, choices: Sequence[Collection[str]]) -> Move:
    """To one of the first set of nodes that the scheduler would accept."""
    cib = tools.cib()
    findings: list[Finding] = []
    with rehearsing(tools) as rehearsal:
        before = rehearsal.start.status
        source, part = active_node(before, name), instances(before, name)[0]
        whole, role = placement.outermost(part), cib.promoted_role if part.promotable else None
        for allowed in choices:
            banned = [node.name for node in before.nodes if node.name not in allowed or node.name == source]
            wanted = (edits.Ban(whole, node, role) for node in banned)
            bans = edits.bans("move", node_in(before, source), wanted, tools.via)
            moved = rehearsal.after(rehearsal.start, [bans.command])
            _, destination = placement.moves(before, moved.status).get(whole, ("", ""))
            findings = list(check_successors(cib, before, moved.status))
            if destination and not findings and not placement.stranded(before, moved.status):
                lifted = rehearsal.after(moved, [*score_swaps(cib, before, moved.status), bans.undo or ()])
                return Move(
                    whole, source, destination, bans, whole in placement.moves(moved.status, lifted.status)
                )
            where = ", ".join(sorted(set(allowed) - {source})) or "another node"
            findings.append(
                PacemakerCode.CANNOT_MOVE.finding(None, f"the cluster would not run {name} on {where}")
            )
    raise Refused.over(findings)


def carry_out(turn: Turn, tools: Tools, move: Move, why_silent: Callable[[str], str | None]) -> None:
    """On success the bans stay, for the caller to lift. On failure the resource is brought back."""
    try:
        _shift(turn, tools, move)
        turn.wait(
            f"{move.name} to answer on {move.destination}", lambda: why_silent(_place(tools.status(), move))
        )
    except (Failed, WaitExpired):
        with suppress(FabrollError):  # The first error is the one to report.
            _fall_back(turn, tools, move)
        raise


def _shift(turn: Turn, tools: Tools, move: Move) -> None:
    before, cib = tools.status(), tools.cib()
    all_there = nothing_lost(before)

    def goal(status: Status) -> str | None:
        if move.source in placement.primaries(status).get(move.name, ()):
            return f"{move.name} is still on {move.source}"
        return all_there(status)

    turn.apply(move.bans)
    await_rest(turn, tools, cib, before, f"{move.name} to move", goal)


def _place(status: Status, move: Move) -> str:
    return min(placement.primaries(status).get(move.name, [move.destination]))


def _fall_back(turn: Turn, tools: Tools, move: Move) -> None:
    """To where it last answered. Which replica leads is left to the cluster."""
    turn.undo(move.bans)
    turn.wait("the cluster to recover", tools.why_busy)
    status = tools.status()
    if move.name not in placement.promoted_clones(status) and _place(status, move) != move.source:
        back = plan_move(tools, move.name, [[move.source]])
        turn.note(f"{move.name} does not answer on {back.source}, so it goes back to {move.source}")
        try:
            _shift(turn, tools, back)
        finally:
            turn.undo(back.bans)
