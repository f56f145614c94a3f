"""Can the cluster spare these nodes now?"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from fabroll.clusters.pacemaker import placement
from fabroll.clusters.pacemaker.codes import HealthCode, PacemakerCode
from fabroll.clusters.pacemaker.departure import predict_departure
from fabroll.clusters.pacemaker.fitness import Fitness
from fabroll.clusters.pacemaker.health import judge_status
from fabroll.clusters.pacemaker.lookup import node_in
from fabroll.clusters.pacemaker.rehearsal import rehearsing
from fabroll.clusters.pacemaker.scope import Scope
from fabroll.clusters.pacemaker.status import Node, Status
from fabroll.clusters.pacemaker.tools import Tools, View
from fabroll.extension import Finding, errors_in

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


def judge_without(tools: Tools, scope: Scope, fitness: Fitness) -> list[Finding]:
    """The whole gate, for the hosts that `tools` has as leaving. The checks below go by node name."""
    view, names = tools.view(votes=scope.drains), tools.nodes_of(tools.leaving)
    status = view.status
    findings = errors_in(check_health(_excusing(status, view.cib.expected_stops), names))
    if (absence := scope.absence(tools, status)) is None or not all(map(status.node, names)):
        return tools.by_host(findings)
    nodes = [node_in(status, name) for name in names]
    findings += check_quorum(view, nodes)
    if placement.still_on(status, names, absence.clone) and not status.maintenance_mode:
        with rehearsing(tools) as rehearsal:
            findings += predict_departure(rehearsal, rehearsal.start, view.cib, absence, nodes).findings
    return tools.by_host([*findings, *fitness.check_freshness(view, names, absence.clone)])


def health_by_member(status: Status, members: Sequence[str] = ()) -> Iterator[Finding]:
    """What is wrong inside a guest goes under the node that carries it, since they leave together."""
    carried_by = placement.carriers(status)
    for finding in judge_status(status, members).findings:
        if finding.host in carried_by:
            yield replace(finding, host=carried_by[finding.host], message=f"in {finding}")
        else:
            yield finding


def check_health(status: Status, leaving: Sequence[str]) -> Iterator[Finding]:
    for finding in health_by_member(status, leaving):
        if finding.host in leaving:
            if finding.code in _HINDERS_DRAIN:
                yield finding
        elif finding.code != str(HealthCode.RESOURCE_UNMANAGED):  # It hinders only its own node's drain.
            yield finding


def ailments(status: Status) -> dict[str, str]:
    """What is wrong with each node that a restart might cure."""
    errors = errors_in(health_by_member(status))
    return {it.host: it.message for it in reversed(errors) if it.host and it.code not in _HINDERS_DRAIN}


def check_quorum(view: View, leaving: Sequence[Node]) -> Iterator[Finding]:
    if view.quorum is None or view.cib.ignores_quorum or len(view.status.members) == 1:
        return
    ids = [int(node.id) for node in leaving if node.id and node.id.isdigit()]
    if len(ids) < len(leaving):
        yield PacemakerCode.QUORUM_AT_RISK.finding(leaving[0].name, "its Corosync id is unknown")
    elif why := view.quorum.why_lost_without(ids):
        without = "it" if len(leaving) == 1 else " and ".join(node.name for node in leaving)
        yield PacemakerCode.QUORUM_AT_RISK.finding(leaving[0].name, f"without {without}, {why}")


def _excusing(status: Status, names: Collection[str]) -> Status:
    """What our standby was foreseen to stop or demote counts as disabled."""
    resources = (
        replace(it, disabled=True) if any(map(it.belongs_to, names)) else it for it in status.resources
    )
    return replace(status, resources=tuple(resources))
