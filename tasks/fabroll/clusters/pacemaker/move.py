"""Moving one resource, by bans alone."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fabroll.clusters.pacemaker import edits, placement
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.fitness import check_successors
from fabroll.clusters.pacemaker.lookup import active_node, instances, is_promotable, node_in
from fabroll.clusters.pacemaker.rehearsal import rehearsing, score_swaps
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost
from fabroll.extension import Change, FabrollError, Failed, Finding, Refused, Turn, WaitExpired


@dataclass(frozen=True)
class Move:
    name: str  # Of the group or clone around the resource, if it is in one.
    source: str
    destination: str
    bans: Change
    returns: bool  # Whether the cluster would move it on again once the bans are lifted.


def plan_move(tools: Tools, name: str, choices: Sequence[Collection[str]]) -> Move:
    """To one of the first set of nodes that the scheduler would accept."""
    cib = tools.view().cib
    findings: list[Finding] = []
    with rehearsing(tools) as rehearsal:
        before = rehearsal.start.status
        source, parts = active_node(before, name), instances(before, name)
        whole, role = placement.outermost(parts[0]), cib.promoted_role if is_promotable(parts) else None
        for allowed in choices:
            wanted = _bans(before, whole, set(allowed) - {source}, role)
            bans = edits.bans("move", node_in(before, source), wanted, tools.via)
            moved = rehearsal.after(rehearsal.start, [bans.command])
            _, destination = placement.moves(before, moved.status).get(whole, ("", ""))
            findings = list(check_successors(cib, before, moved.status))
            if destination and not findings and not placement.stranded(before, moved.status):
                lifted = rehearsal.after(moved, [*score_swaps(cib, before, moved.status), bans.undo or ()])
                returns = whole in placement.moves(moved.status, lifted.status)
                return Move(whole, source, destination, bans, returns)
            where = ", ".join(sorted(set(allowed) - {source})) or "another node"
            findings.append(
                PacemakerCode.CANNOT_MOVE.finding(None, f"the cluster would not run {name} on {where}")
            )
    raise Refused.over(findings)


def carry_out(turn: Turn, tools: Tools, move: Move, why_silent: Callable[[str], str | None]) -> None:
    """On success the bans stay, for the caller to lift. On failure the resource is brought back."""
    before = tools.view()
    all_there = nothing_lost(before.status)

    def goal(status: Status) -> str | None:
        is_there = move.source in _places(status, move)
        return f"{move.name} is still on {move.source}" if is_there else all_there(status)

    def look() -> str | None:
        places = _places(tools.status(), move) - {move.source}
        return why_silent(min(places)) if places else f"{move.name} runs nowhere"

    try:
        turn.apply(move.bans)
        await_rest(turn, tools, before, f"{move.name} to move", goal)
        turn.wait(f"{move.name} to answer on {move.destination}", look)
    except (Failed, WaitExpired):
        with suppress(FabrollError):  # The first error is the one to report.
            _fall_back(turn, tools, move, before.status, why_silent)
        raise


def _fall_back(
    turn: Turn, tools: Tools, move: Move, before: Status, why_silent: Callable[[str], str | None]
) -> None:
    """Straight back to its source, if that is online. Which replica leads is left to the cluster."""
    view = tools.view()
    source = node_in(view.status, move.source)
    if move.name in placement.promoted_clones(before) or source.state != "online":
        turn.undo(move.bans)
        turn.wait("the cluster to recover", tools.why_busy)
        return

    def goal(status: Status) -> str | None:
        return None if _places(status, move) == {move.source} else f"{move.name} is not on {move.source}"

    turn.note(f"{move.name} goes back to {move.source}")
    back = edits.bans("move-back", source, _bans(view.status, move.name, [move.source]), tools.via)
    try:
        turn.apply(back)
        turn.undo(move.bans)
        await_rest(turn, tools, view, f"{move.name} to move back", goal)
    finally:
        turn.undo(back)
    turn.wait(f"{move.name} to answer on {move.source}", lambda: why_silent(move.source))


def _bans(status: Status, name: str, allowed: Collection[str], role: str | None = None) -> list[edits.Ban]:
    others = (node for node in status.nodes if node.name not in allowed and node.kind != "guest")
    return [edits.Ban(name, node.name, role) for node in others]


def _places(status: Status, move: Move) -> frozenset[str]:
    return placement.primaries(status).get(move.name, frozenset())
