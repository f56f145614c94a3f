"""Whether a replica may lead, by its own agent's promotion score."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fabroll.clusters.pacemaker.cib import Cib, Score
from fabroll.clusters.pacemaker.client import Snapshot
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.status import Status
from fabroll.extension import Finding, now

_SECONDS_TO_PUBLISH = 1.0  # From the start of a monitor to its score being in the CIB.


@dataclass(frozen=True)
class Replica:
    name: str
    node: str  # The cluster node, also for one that runs in a bundle.
    scored_as: tuple[str, str]  # A bundle's scores are kept either under its guests or under their hosts.
    score: Score | None

    @property
    def whose_score(self) -> str:
        return f"the promotion score of {self.name} on {self.node}"

    @property
    def must_not_lead(self) -> bool:
        return self.score is not None and self.score.value < 0

    @property
    def why_unfit(self) -> str | None:
        if self.score and self.score.value > 0:
            return None
        return f"{self.whose_score} is {self.score.value if self.score else 'not set'}"


def replicas(cib: Cib, status: Status, role: str, within: str | None = None) -> Iterator[Replica]:
    guests = status.guests
    for resource in status.instances_of(within):
        for place in resource.nodes if resource.role == role else ():
            node = guests.get(place, place)
            key = (resource.name, place if (resource.name, place) in cib.scores else node)
            yield Replica(resource.name, node, key, cib.scores.get(key))


class ScoreHistory:
    """A score has no date and lags by a monitor interval, so it is trusted once watched for that long."""

    def __init__(self, cib: Cib) -> None:
        self._positive_since: dict[tuple[str, str], float] = {}
        self._ever_positive: set[tuple[str, str]] = set()
        self._mutex = threading.Lock()
        self._observe(cib)

    def forget(self, node: str, status: Status) -> None:
        """A score can outlast a reboot, and then says nothing."""
        gone = status.with_guests([node])
        with self._mutex:
            self._positive_since = {key: at for key, at in self._positive_since.items() if key[1] not in gone}

    def why_not_recovered(self, snapshot: Snapshot, node: str) -> str | None:
        """It must be fit to lead, unless its agent has never had an opinion of it."""
        self._observe(snapshot.cib)
        here = (it for it in replicas(snapshot.cib, snapshot.status, "Unpromoted") if it.node == node)
        judged = (it for it in here if it.scored_as in self._ever_positive or it.must_not_lead)
        return next(filter(None, (it.why_unfit or self._why_stale(snapshot.cib, it) for it in judged)), None)

    def check_freshness(
        self, snapshot: Snapshot, leaving: Collection[str], within: str | None
    ) -> Iterator[Finding]:
        """Of every replica that the cluster might pick in place of a leaving primary."""
        cib, status = snapshot.cib, snapshot.status
        self._observe(cib)
        handed_over = {it.name for it in replicas(cib, status, "Promoted", within) if it.node in leaving}
        for it in replicas(cib, status, "Unpromoted"):
            is_candidate = it.name in handed_over and it.node not in leaving and not it.why_unfit
            if is_candidate and (why := self._why_stale(cib, it)):
                yield PacemakerCode.SCORE_NOT_FRESH.finding(it.node, why)

    def _observe(self, cib: Cib) -> None:
        positive = [key for key, score in cib.scores.items() if score.value > 0]
        with self._mutex:
            self._positive_since = {key: self._positive_since.get(key, now()) for key in positive}
            self._ever_positive.update(positive)

    def _why_stale(self, cib: Cib, replica: Replica) -> str | None:
        interval = cib.primitives[replica.name].score_interval if replica.name in cib.primitives else 0
        if now() - self._positive_since.get(replica.scored_as, now()) >= interval + _SECONDS_TO_PUBLISH:
            return None
        return f"{replica.whose_score} has yet to stay positive for {interval:g}s"


def unfit_replicas(snapshot: Snapshot) -> dict[str, str]:
    return {
        it.node: f"the promotion score of {it.name} is {it.score.value}"
        for it in replicas(snapshot.cib, snapshot.status, "Unpromoted")
        if it.score and it.must_not_lead
    }


def check_successors(cib: Cib, before: Status, after: Status) -> Iterator[Finding]:
    """Someone's location preference can promote a replica that its agent knows to be behind."""
    leading, scored = set(replicas(cib, before, "Promoted")), {name for name, _ in cib.scores}
    for it in replicas(cib, after, "Promoted"):
        if it not in leading and it.name in scored and it.why_unfit:
            yield PacemakerCode.NO_FIT_REPLICA.finding(it.node, f"it would be promoted, but {it.why_unfit}")


def check_agents(snapshot: Snapshot, within: str | None) -> Iterator[Finding]:
    """Those that standby or a ban cannot hand over."""
    enabled = {it.name for it in snapshot.status.instances_of(within) if it.cloned and not it.disabled}
    for primitive in (it for it in snapshot.cib.primitives.values() if it.id in enabled):
        kind = primitive.agent.rpartition(":")[2]
        if kind in ("SAPHana", "SAPHanaController"):
            yield PacemakerCode.SAP_HANA.finding(None, f"{primitive.id} is SAP HANA system replication")
        elif kind == "pgsql" and primitive.parameters.get("rep_mode", "none") != "none":
            message = f"{primitive.id} is {primitive.agent} with replication"
            yield PacemakerCode.PGSQL_REPLICATION.finding(None, message)
