"""Pacemaker behind the cluster protocol."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fabroll.clusters.kind import ClusterType
from fabroll.clusters.pacemaker import gate, membership, placement
from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.departure import Absence, predict_departure
from fabroll.clusters.pacemaker.evacuation import evacuate, node_in
from fabroll.clusters.pacemaker.fitness import Fitness, check_agents, unfit_replicas
from fabroll.clusters.pacemaker.forecast import forecast_roll
from fabroll.clusters.pacemaker.health import HealthCode, judge_status
from fabroll.clusters.pacemaker.lock import CibLock
from fabroll.clusters.pacemaker.move import active_node, instances
from fabroll.clusters.pacemaker.rehearsal import rehearsing
from fabroll.clusters.pacemaker.rejoin import rejoin
from fabroll.clusters.pacemaker.restart import restart_of
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost
from fabroll.clusters.peers import PeerCode, check_peers
from fabroll.hosts.jobs import check_job_tools
from fabroll.hosts.parallel import gather
from fabroll.hosts.survey import Survey
from fabroll.model.cluster import MEMBERSHIP, Cluster, Forecast, LockStore, Service, Standing, Turn
from fabroll.model.errors import Failed, Refused
from fabroll.model.findings import Finding

DEFAULT_RESOURCE = "master"
_PROMOTED_WEIGHT = 1000  # A failover of a database costs more than any number of plain moves.


class Pacemaker(ClusterType):
    probes = membership.PROBES
    layer = MEMBERSHIP
    judges_readiness = True

    def __init__(self, survey: Survey, found: membership.Membership) -> None:
        self.name, self.tools, self.cib_at_survey = found.name, found.tools, found.cib
        self.members = list(found.tools.hosts)
        self.fitness = Fitness()
        self.fitness.observe(found.cib)
        self._survey, self._stack = survey, found.stack
        settings = survey.settings
        self._units = {
            unit.removesuffix(".service")
            for host in self.tools.hosts.values()
            for unit in host.settings.units
        }
        self._drains = settings.reboots or not self._units.isdisjoint(found.stack)
        by_default = DEFAULT_RESOURCE if found.cib.within(DEFAULT_RESOURCE) and not self._units else None
        self._restarted = None if self._drains else settings.resource or by_default
        self._excused: list[str] = []
        self._before_drain: Status | None = None

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterator[Pacemaker]:
        yield from (cls(survey, it) for it in membership.find_memberships(survey))
        remote = [host for host in survey.targets if membership.is_remote_node(survey.facts[host])]
        if remote:
            raise Refused.over(
                PacemakerCode.REMOTE_NODE.finding(host, "it is a remote node") for host in remote
            )

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        status, cib = self.tools.status(), self.tools.cib()
        self.fitness.observe(cib)
        hosts = [host for batch in batches for host in batch]
        findings = [*self._check_health_for(status, batches), *self._check_request(status, cib, hosts)]
        absence = self._absence(status)
        if absence is None or any(it.code == str(HealthCode.NOT_A_MEMBER) for it in findings):
            return Forecast(self.by_host(findings))
        nodes = [[node_in(status, self.tools.nodes[host]) for host in batch] for batch in batches]
        if self._drains:
            quorum = self.tools.quorum()
            findings += [it for batch in nodes for it in gate.check_quorum(quorum, cib, status, batch)]
        findings += check_agents(cib, status)
        if status.maintenance_mode or not status.quorum:  # Nothing would move, and that is reported already.
            return Forecast(self.by_host(findings))
        predicted = forecast_roll(self.tools, cib, absence, nodes)
        moves = {self.tools.host_of(node) or node: moved for node, moved in predicted.moves.items()}
        return Forecast(self.by_host([*findings, *predicted.findings]), moves)

    def standing(self, hosts: Sequence[str]) -> Standing:
        status = self.tools.without(hosts).status()
        promoted, weights = placement.promoted_clones(status), Counter[str]()
        for name, nodes in placement.primaries(status).items():
            weights.update(dict.fromkeys(nodes, _PROMOTED_WEIGHT if name in promoted else 1))
        ailing = gate.ailments(status) | (unfit_replicas(self.tools.cib(), status) if promoted else {})
        nodes_of = self.tools.nodes.items()
        return Standing(
            {host: ailing[node] for host, node in nodes_of if node in ailing},
            {host: weights[node] for host, node in nodes_of if weights[node]},
        )

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        peers = [host for name, host in self.tools.hosts.items() if name not in hosts]
        return gather(lambda: check_peers(peers), lambda: self._judge_without(hosts))

    def drain(self, turn: Turn) -> None:
        if self._drains:
            tools = self.tools.without(turn.leaving)
            self._before_drain = self._before_drain or tools.status()
            self._excused += evacuate(turn, tools)

    def hold(self, turn: Turn) -> None:
        if self._drains:
            status = self.tools.without(turn.leaving).status()
            node = node_in(status, self.tools.nodes[turn.host])
            if not node.standby or placement.still_on(status, [node.name]):
                raise Failed("it is no longer in standby and empty; someone else is changing the cluster")

    def services(self, host: str) -> Sequence[Service]:
        if self._restarted is None:
            return ()
        return [restart_of(self.tools, self.tools.status(), host, self._restarted)]

    def await_ready(self, turn: Turn) -> None:
        if self._drains:
            rejoin(turn, self.tools.without(turn.leaving), self._stack)

    def settle(self, turn: Turn) -> None:
        tools, node = self.tools.without(turn.leaving), self.tools.nodes[turn.host]
        before, cib = self._before_drain or tools.status(), tools.cib()
        all_there = nothing_lost(before, self._excused if len(turn.leaving) > 1 else ())

        def goal(status: Status) -> str | None:
            return gate.ailments(status).get(node) or _why_short(before, status, node) or all_there(status)

        await_rest(turn, tools, cib, before, "the cluster to settle", goal)
        self._before_drain, self._excused = None, []
        if placement.promoted_clones(before):
            self.fitness.forget(node)
            interval = max(primitive.score_interval for primitive in cib.primitives.values())
            turn.wait(
                "its replicas to be fit to lead",
                lambda: self.fitness.why_not_recovered(tools.cib(), tools.status(), node),
                at_least=3 * interval,
            )

    def locks(self) -> Sequence[LockStore]:
        return [CibLock(self.name, self.tools)]

    def by_host(self, findings: Iterable[Finding]) -> list[Finding]:
        """Findings about nodes, under the names that the operator gave."""
        return [replace(finding, host=self.tools.host_of(finding.host)) for finding in findings]

    def _absence(self, status: Status) -> Absence | None:
        if self._drains:
            return Absence(self.tools.via)
        part = instances(status, self._restarted)[0] if self._restarted else None
        return Absence(self.tools.via, placement.outermost(part)) if part and part.cloned else None

    def _judge_without(self, hosts: Sequence[str]) -> list[Finding]:
        tools, names = self.tools.without(hosts), [self.tools.nodes[host] for host in hosts]
        status = tools.status()
        findings = [it for it in gate.check_health(status, names, self._excused) if it.severity == "error"]
        if (absence := self._absence(status)) is None or not all(map(status.node, names)):
            return self.by_host(findings)
        nodes, cib = [node_in(status, name) for name in names], tools.cib()
        if self._drains:
            findings += gate.check_quorum(tools.quorum(), cib, status, nodes)
        if placement.still_on(status, names, absence.clone) and not status.maintenance_mode:
            with rehearsing(tools) as rehearsal:
                findings += predict_departure(rehearsal, rehearsal.start, cib, absence, nodes).findings
        return self.by_host([*findings, *self.fitness.check_freshness(cib, status, names)])

    def _check_health_for(self, status: Status, batches: Sequence[Sequence[str]]) -> Iterator[Finding]:
        """An ailing node goes first, unless it is offline: someone may have meant that, and said nothing."""
        yield from (finding for finding in judge_status(status).findings if finding.severity == "warning")
        for index, batch in enumerate(batches):
            earlier = {self.tools.nodes[host] for before in batches[:index] for host in before}
            for finding in gate.check_health(status, [self.tools.nodes[host] for host in batch]):
                if finding.host not in earlier or finding.code == str(HealthCode.NODE_OFFLINE):
                    yield finding

    def _check_request(self, status: Status, cib: Cib, hosts: Sequence[str]) -> Iterator[Finding]:
        for primitive in cib.primitives.values():
            standard, _, unit = primitive.agent.partition(":")
            asked = standard in ("systemd", "service", "lsb") and unit.removesuffix(".service") in self._units
            if asked and not self._drains:
                yield PacemakerCode.UNIT_MANAGED.finding(None, f"{unit} is the resource {primitive.id}")
        if len(status.nodes) == 1 and self._drains:
            yield PeerCode.OUTAGE.finding(status.nodes[0].name, "it is the only node, so this is an outage")
        if self._restarted and any(self.tools.hosts[host].settings.while_drained for host in hosts):
            yield PacemakerCode.CANNOT_PATCH.finding(None, "restarting a resource drains no host to patch")
        if self._restarted and not instances(status, self._restarted)[0].cloned:
            node = active_node(status, self._restarted)
            yield PeerCode.OUTAGE.finding(node, f"{self._restarted} runs once, so its restart is an outage")
            yield from check_job_tools(hosts[0], self._survey.facts[hosts[0]])


def _why_short(before: Status, status: Status, node: str) -> str | None:
    """A clone instance that fails to start leaves nothing stranded, only fewer."""
    failed = {
        it.resource.partition(":")[0]
        for it in status.failures
        if it.node == node and it not in before.failures
    }
    missing = sorted(failed - set(placement.still_on(status, [node])))
    return f"{', '.join(missing)} does not start on it" if missing else None
