"""Keeping a host out of service, although a balancer's reload or another operator may put it back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from fabroll.hosts.parallel import Check, each, outside_the_look
from fabroll.hosts.waiting import now
from fabroll.model.cluster import Cluster
from fabroll.model.errors import FabrollError, Failed, HostError
from fabroll.model.findings import Finding
from fabroll.roll.turn import HostTurn

_HOLD_EVERY = 1.0
_MOST_DRAINS = 5


class Drain:
    def __init__(self, clusters: Sequence[Cluster], turn: HostTurn) -> None:
        self._clusters, self._turn = clusters, turn
        self._held_at = now()
        self._told: set[str] = set()

    def checks(self) -> list[Check]:
        """One for each cluster, which passes once the drain is seen to stand there."""
        return [Check(partial(self._hold, cluster)) for cluster in self._clusters]

    def keep_up(self) -> None:
        """For a host whose patch or restart is under way. To give up now would help nobody."""
        past = self._turn.changes.recorder.progress.hosts[self._turn.host]
        # A resume also waits for hosts that are back in service, and no gate has let those leave.
        if past.is_out and now() - self._held_at > _HOLD_EVERY:
            each(self._hold_or_tell, self._clusters)

    def _hold(self, cluster: Cluster) -> list[Finding]:
        for _ in range(_MOST_DRAINS):
            turn = replace(self._turn, cluster=cluster.name, waited_for=set())
            try:
                with outside_the_look():
                    cluster.hold(turn)
            except HostError as error:
                return [error.finding]
            finally:
                self._held_at = now()
            if not turn.waited_for:  # Otherwise, what it saw before the wait is out of date.
                return []
        raise Failed(f"its drain was undone {_MOST_DRAINS} times running; is a balancer being reloaded?")

    def _hold_or_tell(self, cluster: Cluster) -> None:
        try:
            self._hold(cluster)  # A host that cannot be asked may be the very one that reboots.
        except FabrollError as error:
            if cluster.name not in self._told:
                self._told.add(cluster.name)
                self._turn.note(f"{cluster.name} could not be checked or kept drained meanwhile: {error}")


@dataclass(frozen=True, kw_only=True)
class DrainedTurn(HostTurn):
    """For the phases in which the host is out of service. Its waits keep the drain up."""

    drain: Drain

    def _between_looks(self) -> None:
        self.heed_stop()
        self.drain.keep_up()
