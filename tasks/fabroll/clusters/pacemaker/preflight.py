"""Every check of a whole roll, before anything changes."""

from collections.abc import Iterator, Sequence

from fabroll.clusters.pacemaker import gate
from fabroll.clusters.pacemaker.codes import HealthCode
from fabroll.clusters.pacemaker.fitness import check_agents
from fabroll.clusters.pacemaker.forecast import forecast_roll
from fabroll.clusters.pacemaker.lookup import node_in
from fabroll.clusters.pacemaker.scope import Scope
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.extension import Finding, Forecast, errors_in


def foresee(tools: Tools, scope: Scope, batches: Sequence[Sequence[str]]) -> Forecast:
    view = tools.view(votes=scope.drains)
    status, names = view.status, [tools.nodes_of(batch) for batch in batches]
    findings = [*_check_health(status, names), *scope.check(view, [host for it in batches for host in it])]
    absence = scope.absence(tools, status)
    if absence is None or not all(status.node(name) for batch in names for name in batch):
        return Forecast(tools.by_host(findings))
    nodes = [[node_in(status, name) for name in batch] for batch in names]
    findings += [finding for batch in nodes for finding in gate.check_quorum(view, batch)]
    findings += check_agents(view, absence.clone)
    if status.maintenance_mode or not status.quorum:  # Nothing would move, and that is reported already.
        return Forecast(tools.by_host(findings))
    predicted = forecast_roll(tools, view.cib, absence, nodes)
    moves = {tools.host_of(node) or node: moved for node, moved in predicted.moves.items()}
    return Forecast(tools.by_host([*findings, *predicted.findings]), moves)


def _check_health(status: Status, batches: Sequence[Sequence[str]]) -> Iterator[Finding]:
    """An ailing node goes first, unless it is offline: someone may have meant that, and said nothing."""
    yield from (finding for finding in gate.health_by_member(status) if finding.severity == "warning")
    restarted: set[str] = set()
    for batch in batches:
        for finding in errors_in(gate.check_health(status, batch)):
            if finding.host not in restarted or finding.code == str(HealthCode.NODE_OFFLINE):
                yield finding
        restarted.update(batch)
