"""Can the cluster spare these nodes? Findings are by node name."""

from collections.abc import Collection, Iterator, Sequence

from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.health import HealthCode, judge_status
from fabroll.clusters.pacemaker.quorum import Quorum
from fabroll.clusters.pacemaker.status import Node, Status
from fabroll.model.findings import Finding

# On a node that is leaving these still matter: they keep it from being drained safely.
_HINDERS_DRAIN = {
    str(code)
    for code in (
        HealthCode.NODE_MAINTENANCE,
        HealthCode.NODE_UNCLEAN,
        HealthCode.NOT_A_MEMBER,
        HealthCode.RESOURCE_UNMANAGED,
        HealthCode.RESOURCE_BLOCKED,
        HealthCode.ACTION_PENDING,
    )
}


def check_health(
    status: Status, leaving: Collection[str], excused: Collection[str] = ()
) -> Iterator[Finding]:
    """`excused` are resources that are known to be stopped until the leaving nodes are back."""
    for finding in judge_status(status, list(leaving)).findings:
        if finding.host in leaving:
            matters = finding.code in _HINDERS_DRAIN
        elif finding.code == str(HealthCode.RESOURCE_UNMANAGED):
            matters = False  # It hinders the drain of its own node only.
        else:
            matters = finding.host is not None or finding.message.partition(" ")[0] not in excused
        if matters:
            yield finding


def ailments(status: Status) -> dict[str, str]:
    """What is wrong with each node that a restart might cure."""
    findings = judge_status(status).findings
    return {
        finding.host: finding.message
        for finding in reversed(findings)
        if finding.host and finding.severity == "error" and finding.code not in _HINDERS_DRAIN
    }


def check_quorum(quorum: Quorum, cib: Cib, status: Status, leaving: Sequence[Node]) -> Iterator[Finding]:
    if cib.ignores_quorum or len(status.nodes) == 1:
        return
    ids = [int(node.id) for node in leaving if node.id and node.id.isdigit()]
    if len(ids) < len(leaving):
        yield PacemakerCode.QUORUM_AT_RISK.finding(leaving[0].name, "its Corosync id is unknown")
    elif why := quorum.why_lost_without(ids):
        without = "it" if len(leaving) == 1 else " and ".join(node.name for node in leaving)
        yield PacemakerCode.QUORUM_AT_RISK.finding(leaving[0].name, f"without {without}, {why}")
