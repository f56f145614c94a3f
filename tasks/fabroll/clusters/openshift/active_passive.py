"""Masters of which Pacemaker runs one at a time, behind a virtual IP."""

from collections.abc import Mapping, Sequence
from functools import partial

from fabroll.clusters.openshift import api
from fabroll.clusters.openshift.facts import MasterFacts, check_master_units
from fabroll.clusters.pacemaker.cluster import DEFAULT_RESOURCE, Pacemaker
from fabroll.clusters.pacemaker.lookup import active_node
from fabroll.clusters.pacemaker.move import carry_out, plan_move
from fabroll.extension import (
    Cluster,
    Finding,
    Forecast,
    PeerCode,
    Refused,
    Standing,
    Survey,
    Turn,
    check_client,
    glance,
    steadily,
)


class ActivePassiveMasters(Cluster):
    """Pacemaker knows that the master runs. This knows whether it answers."""

    def __init__(self, survey: Survey, masters: Mapping[str, MasterFacts], pacemaker: Pacemaker) -> None:
        self.name, self.members, self.pacemaker = (
            f"openshift masters of {pacemaker.name}",
            list(masters),
            pacemaker,
        )
        self._survey, self._masters = survey, masters
        first, cib = masters[self.members[0]], pacemaker.cib_at_survey
        self._unit = f"{first.service_prefix}-master"
        master = next(
            (
                it
                for it in cib.primitives.values()
                if it.agent.removesuffix(".service").endswith(f":{self._unit}")
            ),
            None,
        )
        self.resource = master.id if master else DEFAULT_RESOURCE
        group = cib.within(master.parents[0]) if master and master.parents else []
        self._floating = [it.parameters["ip"] for it in cib.primitives.values() if "ip" in it.parameters]
        beside = (it.parameters["ip"] for it in group if "ip" in it.parameters)
        self._cluster_name = first.cluster_hostname or first.cluster_vip or next(beside, None)
        if self._cluster_name:
            self.address = api.ready_url(first, self._cluster_name)

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        findings: list[Finding] = []
        for host in self.members:
            facts = self._survey.facts[host]
            findings += check_client(host, facts)
            findings += check_master_units(self._survey.hosts[host], facts, [self._unit])
        try:
            active_node(self.pacemaker.tools.status(), self.resource)
        except Refused as refusal:
            findings += refusal.findings
        return Forecast(findings)

    def standing(self, hosts: Sequence[str]) -> Standing:
        tools = self.pacemaker.tools
        nodes = {node for part in tools.status().instances_of(self.resource) for node in part.nodes}
        asked = {host: node for host in hosts if (node := tools.nodes[host]) in nodes}
        reasons = {host: glance(partial(self.why_silent, node)) for host, node in asked.items()}
        return Standing({host: reason for host, reason in reasons.items() if reason})

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        tools = self.pacemaker.tools.without(hosts)
        node = active_node(tools.status(), self.resource)
        if (active := tools.host_of(node)) in hosts or not (why := glance(lambda: self.why_silent(node))):
            return []
        return [PeerCode.PEER_NOT_READY.finding(active, f"it is the active master, and not ready: {why}")]

    def hand_over(self, turn: Turn) -> None:
        tools = self.pacemaker.tools.without(turn.leaving)
        status = tools.status()
        if not self._survey.settings.reboots or len(status.nodes) == 1:
            return
        if active_node(status, self.resource) == tools.nodes[turn.host]:
            nodes = [node.name for node in status.nodes]
            staying = [node for node in nodes if tools.host_of(node) not in turn.leaving]
            finished = [node for node in staying if tools.host_of(node) not in turn.pending]
            carry_out(turn, tools, plan_move(tools, self.resource, [finished, staying]), self.why_silent)

    def hold(self, turn: Turn) -> None:
        """By now standby keeps the master away. Lifted any sooner, the bans could let it move back."""
        self.restore(turn)

    def settle(self, turn: Turn) -> None:
        settings = self._survey.hosts[turn.host].settings
        look = steadily(self.why_not_served, settings.stable_for)
        turn.wait("the API at the cluster address", look, limit=settings.timeout + settings.stable_for)

    def why_not_served(self) -> str | None:
        try:
            return self.why_silent(active_node(self.pacemaker.tools.status(), self.resource))
        except Refused as nowhere:
            return str(nowhere)

    def why_silent(self, node: str) -> str | None:
        """On the node itself where we can reach it, and then at the cluster address."""
        active = self.pacemaker.tools.host_of(node) or node
        name = active if active in self._masters else self.members[0]
        asker = (self._survey.hosts[name], self._survey.facts[name], self._masters[name])
        if name == active and (why := api.why_not_ready(*asker, self._floating)):
            return why
        if self._cluster_name:
            return api.why_cluster_not_ready(*asker, self._cluster_name)
        return (
            None if name == active else f"{active} cannot be asked: name it with --peers, or set cluster_vip"
        )
