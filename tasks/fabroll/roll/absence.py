"""One host's absence from all its clusters: taking it out, keeping it out, and bringing it back."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fabroll.hosts.parallel import side_by_side
from fabroll.hosts.waiting import now
from fabroll.model.cluster import Cluster
from fabroll.model.errors import FabrollError
from fabroll.roll.turn import ClusterTurn

_HOLD_EVERY = 1.0


class Absence:
    def __init__(self, clusters: Sequence[Cluster], turn: ClusterTurn) -> None:
        self._turn = turn
        watched = replace(turn, while_waiting=self._while_waiting)
        self._parts = [(cluster, replace(watched, cluster=cluster.name)) for cluster in clusters]
        self._has_waited = False
        self._held_at: float | None = None  # None unless the host is to be kept out.

    def drain(self, heed_stop: Callable[[], None]) -> None:
        self._turn.step("drain")
        for cluster, turn in self._parts:
            heed_stop()
            cluster.hand_over(turn)
            cluster.drain(turn)
        self.keep_out()

    def keep_out(self) -> None:
        """From now until the restore, `hold_if_due` looks after the drain."""
        self._held_at = now()

    def hold(self) -> bool:
        """Says whether a cluster had to wait, as to drain again. Every other answer is then out of date."""
        self._held_at, self._has_waited = None, False  # A hold that waits must not start another.
        try:
            side_by_side(*(partial(cluster.hold, turn) for cluster, turn in self._parts))
        finally:
            self.keep_out()
        return self._has_waited

    def hold_if_due(self) -> None:
        if self._held_at is not None and now() - self._held_at > _HOLD_EVERY:
            with suppress(FabrollError):  # Giving up now would help nobody, and the restore looks again.
                self.hold()

    def await_ready(self) -> None:
        self.keep_out()
        self._turn.step("ready")
        for cluster, turn in reversed(self._parts):
            cluster.await_ready(turn)

    def restore(self) -> None:
        self._held_at = None
        self._turn.step("restore")
        self._turn.undo_all()
        for cluster, turn in reversed(self._parts):
            cluster.restore(turn)
        for made in reversed(self._turn.recorder.progress.outstanding):
            if made.host == self._turn.host:  # Its cluster is one that a resumed run no longer finds.
                self._turn.ledger.undo(made)

    def settle(self) -> None:
        self._turn.step("settle")
        for cluster, turn in reversed(self._parts):
            cluster.settle(turn)

    def _while_waiting(self) -> None:
        self._has_waited = True
        self._turn.while_waiting()
