"""Hand one resource to another node."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from fabroll.clusters.openshift.active_passive import ActivePassiveMasters
from fabroll.clusters.pacemaker import gate, placement
from fabroll.clusters.pacemaker.cluster import DEFAULT_RESOURCE, Pacemaker
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.fitness import check_agents
from fabroll.clusters.pacemaker.lookup import active_node, instances, is_promotable, named_node
from fabroll.clusters.pacemaker.move import Move, carry_out, plan_move
from fabroll.clusters.pacemaker.scope import RESOURCE
from fabroll.clusters.pacemaker.status import Status
from fabroll.extension.health import has_health_check, why_unhealthy
from fabroll.extension.peers import check_peers
from fabroll.hosts.survey import Survey
from fabroll.model.cluster import Cluster, Turn
from fabroll.model.errors import FabrollError, Refused, UsageError
from fabroll.model.findings import Finding


class ResourceMove:
    def __init__(self, survey: Survey, clusters: Sequence[Cluster], to: str | None) -> None:
        pacemakers = [cluster for cluster in clusters if isinstance(cluster, Pacemaker)]
        if len(pacemakers) > 1:
            raise UsageError("the hosts belong to several Pacemaker clusters; name those of one")
        if not pacemakers:
            raise Refused.over([PacemakerCode.NOT_PACEMAKER.finding(None, "no host is a Pacemaker node")])
        self.pacemaker, self.resource = pacemakers[0], survey.settings[RESOURCE] or DEFAULT_RESOURCE
        self._survey, self._clusters, self._tools = survey, clusters, pacemakers[0].tools
        status = self._tools.status()
        self._to = named_node(self._tools, status, to).name if to else None
        self.source = active_node(status, self.resource)

    @property
    def is_there(self) -> bool:
        return self._to == self.source

    def check(self) -> list[Finding]:
        """Whether the cluster and the destination are fit for it now."""
        view = self._tools.view()
        status = view.status
        findings = list(gate.check_health(status, [self.source]))
        if is_promotable(instances(status, self.resource)):
            findings += check_agents(view, self.resource)
            findings += self.pacemaker.fitness.check_freshness(view, [self.source], self.resource)
        destinations = self._destinations(status)
        peers = (host for name, host in self._tools.hosts.items() if self._tools.nodes[name] in destinations)
        return [*self._tools.by_host(findings), *check_peers(peers)]

    def plan(self) -> Move:
        move = plan_move(self._tools, self.resource, [self._destinations(self._tools.status())])
        if move.returns:
            message = f"{move.name} would not stay on {move.destination} without a constraint"
            remedy = "Remove the location preference that pulls it away, or raise its stickiness."
            raise Refused.over([PacemakerCode.CANNOT_MOVE.finding(None, message, remedy)])
        return move

    def carry_out(self, turn: Turn, move: Move) -> str:
        """Returns the node where it ends up. Our bans go however it ends."""
        try:
            carry_out(turn, self._tools, move, self._why_silent(move))
        except FabrollError:
            with suppress(FabrollError):  # Then they are listed as left changed.
                self.pacemaker.restore(turn)
            raise
        self.pacemaker.restore(turn)
        turn.wait("the cluster to settle", self._tools.why_busy)
        return active_node(self._tools.status(), self.resource)

    def _destinations(self, status: Status) -> list[str]:
        others = (node.name for node in status.nodes if node.state == "online" and node.name != self.source)
        return [self._to] if self._to else list(others)

    def _why_silent(self, move: Move) -> Callable[[str], str | None]:
        status = self._tools.status()
        for masters in (cluster for cluster in self._clusters if isinstance(cluster, ActivePassiveMasters)):
            if placement.outermost(instances(status, masters.resource)[0]) == move.name:
                return masters.why_silent

        def by_health_check(node: str) -> str | None:
            host = self._tools.hosts.get(self._tools.host_of(node) or "")
            checked = host and has_health_check(host.settings)
            return why_unhealthy(host, self._survey.facts[host.name]) if host and checked else None

        return by_health_check
