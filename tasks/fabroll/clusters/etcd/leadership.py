"""Moving etcd's leadership off a member before it goes down."""

from collections.abc import Callable

from fabroll.clusters.etcd.answers import Member
from fabroll.clusters.etcd.membership import Membership
from fabroll.clusters.etcd.quorum import Health
from fabroll.extension import Change, Failed, HostError, Turn, rank_successors

_FIRST_TO_MOVE_LEADER = (3, 3)


def hand_over(
    turn: Turn, name: str, membership: Membership, member: Member, examine: Callable[[Member], Health]
) -> None:
    """Does nothing unless the member leads."""
    try:
        status = membership.status(member)
    except HostError:
        return  # A member that is down leads nobody.
    if status.leader_id != member.id:
        return
    if status.version < _FIRST_TO_MOVE_LEADER:
        turn.note("etcd is too old to be told to hand over, and will elect a leader as it stops")
    # Where no voting member stays, the gate has already said what that means.
    elif successor := next((one for one in _successors(turn, membership) if examine(one).dependable), None):
        _transfer(turn, name, membership, member, successor)


def _successors(turn: Turn, membership: Membership) -> list[Member]:
    voters = (one for one in membership.members if not one.is_learner)
    return rank_successors(turn, voters, membership.goes_down_with).best_first


def _transfer(turn: Turn, name: str, membership: Membership, leader: Member, successor: Member) -> None:
    client, url = next(membership.routes(leader))
    change = Change(
        f"hand {name} leadership to {successor}", (client.host.name,), client.move_leader(url, successor.id)
    )
    output = turn.apply(change, check=False)
    # etcd answers once the transfer is over, so there is nothing to wait for.
    if membership.status(leader).leader_id == leader.id:
        raise Failed(f"{leader} did not hand over to {successor}: {output.complaint}")

    def look() -> str | None:
        leading = membership.leader()
        return f"{leading} leads" if leading in membership.going(turn.leaving) else None

    turn.wait(f"{name} to have a leader that stays", look)
