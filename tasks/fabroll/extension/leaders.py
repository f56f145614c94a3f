"""Choosing who takes over from a host, so that leadership moves as few times as it can."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from fabroll.model.cluster import Turn

T = TypeVar("T")


@dataclass(frozen=True)
class Successors(Generic[T]):
    """Those that may take over. Whether one is fit to is for its cluster to say."""

    lasting: Sequence[T]  # They stay up for the rest of the run: the done, then those that are not in it.
    pending: Sequence[T]  # They would have to hand over again. The last to be restarted comes first.

    @property
    def best_first(self) -> list[T]:
        return [*self.lasting, *self.pending]


def rank_successors(
    turn: Turn, candidates: Iterable[T], host_of: Callable[[T], str | None] = str
) -> Successors[T]:
    """Rank members, nodes or hosts, and drop those that leave with this turn. Equals keep their order.

    `host_of` gives a candidate's host, or None where the run does not know it.
    """
    leaving, done = {turn.host, *turn.leaving}, set(turn.done)
    place: dict[str | None, int] = {host: number for number, host in enumerate(turn.pending)}
    staying = [one for one in candidates if host_of(one) not in leaving]
    lasting = (one for one in staying if host_of(one) not in place)
    pending = (one for one in staying if host_of(one) in place)
    return Successors(
        lasting=sorted(lasting, key=lambda one: host_of(one) not in done),
        pending=sorted(pending, key=lambda one: -place[host_of(one)]),
    )
