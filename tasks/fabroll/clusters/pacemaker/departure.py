"""What happens when nodes leave: the prediction, the bans that steer it, and the verdict."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from fabroll.clusters.pacemaker import edits, placement
from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.fitness import check_successors
from fabroll.clusters.pacemaker.rehearsal import Rehearsal, Scene, score_swaps
from fabroll.clusters.pacemaker.status import Node, Status
from fabroll.extension import Change, Finding


@dataclass(frozen=True)
class Absence:
    """How nodes leave: altogether, by standby, or just for one clone, by a ban."""

    via: Sequence[str]
    clone: str | None = None

    def of(self, node: Node, stops: Sequence[str] = ()) -> Change:
        if self.clone is None:
            return edits.standby(node, self.via, stops)
        return edits.bans("restart", node, [edits.Ban(self.clone, node.name)], self.via)


@dataclass(frozen=True)
class Departure:
    after: Scene
    steering: Change | None  # To be applied first, and undone once everything has moved.
    findings: Sequence[Finding]


def predict_departure(
    rehearsal: Rehearsal,
    before: Scene,
    cib: Cib,
    absence: Absence,
    nodes: Sequence[Node],
    pending: Collection[str] = (),
) -> Departure:
    """Steer away from `pending` nodes, which would have to hand over again, where that costs nothing."""
    leave = [absence.of(node).command for node in nodes]

    def judged(after: Scene, steering: Change | None) -> Departure:
        return Departure(after, steering, list(_judge(before.status, after.status, cib, absence, nodes)))

    def count_moves(after: Scene) -> int:
        return len(placement.moves(before.status, after.status))

    plain = judged(rehearsal.after(before, leave), None)
    wanted = _bans_for(before.status, plain.after.status, cib, nodes, pending)
    while wanted:
        steering = edits.bans(edits.STEER, nodes[0], wanted, absence.via)
        banned = rehearsal.after(before, [steering.command, *leave])
        if judged(banned, steering).findings == plain.findings:
            swaps = score_swaps(cib, before.status, banned.status)
            lifted = rehearsal.after(banned, [*swaps, steering.undo or ()])
            stays = not placement.moves(banned.status, lifted.status)
            return (
                judged(lifted, steering)
                if stays and count_moves(banned) <= count_moves(plain.after)
                else plain
            )
        # What has nowhere else to go is let be, and the rest is tried again.
        placed = placement.primaries(banned.status)
        fewer = [ban for ban in wanted if ban.resource in placed]
        wanted = fewer if fewer != wanted else []
    return plain


def _bans_for(
    before: Status, unsteered: Status, cib: Cib, leaving: Sequence[Node], pending: Collection[str]
) -> list[edits.Ban]:
    was, now = placement.primaries(before), placement.primaries(unsteered)
    moving = placement.moves(before, unsteered)
    avoided = {*pending, *(node.name for node in leaving)}
    has_haven = any(node.state == "online" and node.name not in avoided for node in before.nodes)
    if not has_haven or all((now[name] - was[name]).isdisjoint(pending) for name in moving):
        return []
    promoted = placement.promoted_clones(before)
    return [
        edits.Ban(name, node, cib.promoted_role if name in promoted else None)
        for name in moving
        for node in pending
        if node not in was[name]
    ]


def _judge(
    before: Status, after: Status, cib: Cib, absence: Absence, nodes: Sequence[Node]
) -> Iterator[Finding]:
    names = [node.name for node in nodes]
    for name in names:
        if absence.clone is None and cib.standby_until_reboot.get(name) is False:
            yield PacemakerCode.STANDBY_OVERRIDDEN.finding(name, "a transient standby=off would beat ours")
        elif stuck := placement.still_on(after, [name], absence.clone):
            yield PacemakerCode.WOULD_NOT_DRAIN.finding(name, f"{', '.join(stuck)} would stay on it")
    if len(before.members) == 1:  # An outage by nature, and reported as that.
        return
    unpromoted = placement.unpromoted(before, after)
    for clone in unpromoted:
        yield PacemakerCode.NO_FIT_REPLICA.finding(
            names[0], f"without it, {clone} would have no promoted instance"
        )
    # What stops for want of a primary may yet run once the scores have caught up.
    if (lost := placement.stranded(before, after)) and not unpromoted:
        yield PacemakerCode.WOULD_STOP.finding(names[0], f"without it, {', '.join(lost)} would run nowhere")
    yield from check_successors(cib, before, after)
