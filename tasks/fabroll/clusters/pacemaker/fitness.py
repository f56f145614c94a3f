"""Whether a replica may lead, by its own agent's promotion score."""

from collections.abc import Collection, Iterator

from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.status import Resource, Status
from fabroll.hosts.waiting import now
from fabroll.model.findings import Finding

_SECONDS_TO_PUBLISH = 1.0  # From the start of a monitor to its score being in the CIB.


class Fitness:
    """A score has no date and lags by a monitor interval, so it is trusted once watched for that long."""

    def __init__(self) -> None:
        self._positive_since: dict[tuple[str, str], float] = {}
        self._ever_positive: set[tuple[str, str]] = set()

    def observe(self, cib: Cib) -> None:
        positive = [replica for replica, score in cib.scores.items() if score.value > 0]
        self._positive_since = {replica: self._positive_since.get(replica, now()) for replica in positive}
        self._ever_positive.update(positive)

    def forget(self, node: str) -> None:
        """A score can outlast a reboot, and then says nothing."""
        self._positive_since = {key: since for key, since in self._positive_since.items() if key[1] != node}

    def why_not_recovered(self, cib: Cib, status: Status, node: str) -> str | None:
        """A replica that was fit to lead before its restart must be so again."""
        self.observe(cib)
        here = (replica.name for replica in _replicas(status) if node in replica.nodes)
        were_fit = (name for name in here if (name, node) in self._ever_positive)
        reasons = (_why_unfit(cib, name, node) or self._why_stale(cib, name, node) for name in were_fit)
        return next(filter(None, reasons), None)

    def check_freshness(self, cib: Cib, status: Status, leaving: Collection[str]) -> Iterator[Finding]:
        """Of every replica that the cluster might pick in place of a leaving primary."""
        self.observe(cib)
        handed_over = {it.name for it in status.resources if it.role == "Promoted" and it.nodes[0] in leaving}
        for name, node in ((replica.name, replica.nodes[0]) for replica in _replicas(status)):
            is_candidate = name in handed_over and node not in leaving and not _why_unfit(cib, name, node)
            if is_candidate and (why := self._why_stale(cib, name, node)):
                yield PacemakerCode.SCORE_NOT_FRESH.finding(node, why)

    def _why_stale(self, cib: Cib, name: str, node: str) -> str | None:
        interval = cib.primitives[name].score_interval if name in cib.primitives else 0
        if now() - self._positive_since.get((name, node), now()) >= interval + _SECONDS_TO_PUBLISH:
            return None
        return f"the promotion score of {name} on {node} has yet to stay positive for {interval:g}s"


def unfit_replicas(cib: Cib, status: Status) -> dict[str, str]:
    """The nodes whose agent says outright that they must not lead."""
    scored = ((it, cib.scores.get((it.name, it.nodes[0]))) for it in _replicas(status))
    return {
        it.nodes[0]: f"the promotion score of {it.name} is {score.value}"
        for it, score in scored
        if score and score.value < 0
    }


def check_successors(cib: Cib, before: Status, after: Status) -> Iterator[Finding]:
    """Someone's location preference can promote a replica that its agent knows to be behind."""
    leading = {(it.name, it.nodes) for it in before.resources if it.role == "Promoted"}
    scored = {name for name, _ in cib.scores}
    for it in after.resources:
        succeeds = it.role == "Promoted" and (it.name, it.nodes) not in leading and it.name in scored
        if succeeds and (why := _why_unfit(cib, it.name, it.nodes[0])):
            yield PacemakerCode.NO_FIT_REPLICA.finding(it.nodes[0], f"it would be promoted, but {why}")


def check_agents(cib: Cib, status: Status) -> Iterator[Finding]:
    """Those that standby cannot hand over."""
    promotable = {it.name for it in status.resources if it.promotable and not it.disabled}
    for primitive in (cib.primitives[name] for name in sorted(promotable & cib.primitives.keys())):
        kind = primitive.agent.rpartition(":")[2]
        if kind in ("SAPHana", "SAPHanaController"):
            yield PacemakerCode.SAP_HANA.finding(None, f"{primitive.id} is SAP HANA system replication")
        elif kind == "pgsql" and primitive.parameters.get("rep_mode", "none") != "none":
            message = f"{primitive.id} is {primitive.agent} with replication"
            yield PacemakerCode.PGSQL_REPLICATION.finding(None, message)


def _replicas(status: Status) -> list[Resource]:
    return [it for it in status.resources if it.role == "Unpromoted" and it.nodes]


def _why_unfit(cib: Cib, name: str, node: str) -> str | None:
    score = cib.scores.get((name, node))
    if score and score.value > 0:
        return None
    return f"the promotion score of {name} on {node} is {score.value if score else 'not set'}"
