"""Hand one resource to another node."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from fabroll.clusters.openshift import ActivePassiveMasters
from fabroll.clusters.pacemaker import (
    DEFAULT_RESOURCE,
    RESOURCE,
    Move,
    Pacemaker,
    PacemakerCode,
    Status,
    plan_move,
)
from fabroll.extension import check_peers, has_health_check, why_unhealthy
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
        self._survey, self._clusters, self._client = survey, clusters, pacemakers[0].client
        status = self._client.status()
        self._to = self._client.named_node(status, to).name if to else None
        self.source = status.active_node(self.resource)

    @property
    def is_there(self) -> bool:
        return self._to == self.source

    def check(self) -> list[Finding]:
        """Whether the cluster and the destination are fit for it now."""
        destinations = self._destinations(self._client.status())
        peers = (
            host for name, host in self._client.hosts.items() if self._client.nodes[name] in destinations
        )
        return [*self.pacemaker.check_move(self.resource, self.source), *check_peers(peers)]

    def plan(self) -> Move:
        move = plan_move(self._client, self.resource, [self._destinations(self._client.status())])
        if move.returns:
            message = f"{move.name} would not stay on {move.destination} without a constraint"
            remedy = "Remove the location preference that pulls it away, or raise its stickiness."
            raise Refused.over([PacemakerCode.CANNOT_MOVE.finding(None, message, remedy)])
        return move

    def carry_out(self, turn: Turn, move: Move) -> str:
        """Returns the node where it ends up. Our bans go however it ends."""
        try:
            move.carry_out(turn, self._why_silent(move))
        except FabrollError:
            with suppress(FabrollError):  # Then they are listed as left changed.
                self.pacemaker.restore(turn)
            raise
        self.pacemaker.restore(turn)
        turn.wait("the cluster to settle", self._client.why_busy)
        return self._client.status().active_node(self.resource)

    def _destinations(self, status: Status) -> list[str]:
        others = (node.name for node in status.nodes if node.state == "online" and node.name != self.source)
        return [self._to] if self._to else list(others)

    def _why_silent(self, move: Move) -> Callable[[str], str | None]:
        status = self._client.status()
        for masters in (cluster for cluster in self._clusters if isinstance(cluster, ActivePassiveMasters)):
            if status.require_instances(masters.resource)[0].outermost == move.name:
                return masters.why_silent

        def by_health_check(node: str) -> str | None:
            host = self._client.hosts.get(self._client.host_of(node) or "")
            checked = host and has_health_check(host.settings)
            return why_unhealthy(host, self._survey.facts[host.name]) if host and checked else None

        return by_health_check
