"""Pacemaker behind the cluster protocol."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from fabroll.clusters.pacemaker import evacuation, gate, membership, rejoin
from fabroll.clusters.pacemaker.codes import HealthCode, PacemakerCode
from fabroll.clusters.pacemaker.fitness import Fitness
from fabroll.clusters.pacemaker.lock import CibLock
from fabroll.clusters.pacemaker.preflight import foresee
from fabroll.clusters.pacemaker.restart import ResourceRestart
from fabroll.clusters.pacemaker.scope import RESOURCE, Scope
from fabroll.clusters.pacemaker.standing import standing_of
from fabroll.clusters.pacemaker.tools import View
from fabroll.extension import (
    MEMBERSHIP,
    Cluster,
    ClusterType,
    FabrollError,
    Failed,
    Finding,
    Forecast,
    LockFile,
    LockStore,
    Service,
    Standing,
    Survey,
    Turn,
    WaitExpired,
    check_peers,
    gather,
)

DEFAULT_RESOURCE = "master"


class Pacemaker(ClusterType):
    probes = membership.PROBES
    own_settings, own_codes = (RESOURCE,), (PacemakerCode, HealthCode)
    layer = MEMBERSHIP
    judges_readiness = True

    def __init__(self, survey: Survey, found: membership.Membership) -> None:
        self.name, self.tools, self.cib_at_survey = found.name, found.tools, found.cib
        self.members = list(found.tools.hosts)
        self.fitness = Fitness(found.cib)
        self._scope, self._stack = Scope.of(survey, found, DEFAULT_RESOURCE), found.stack
        self.stops_services = self._scope.drains
        self._before_turn: dict[str, View] = {}  # By host, since each host of a batch has its own thread.

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterator[Pacemaker | Finding]:
        yield from (cls(survey, it) for it in membership.find_memberships(survey))
        for host in survey.targets:
            if membership.is_remote_node(survey.facts[host]):
                yield PacemakerCode.REMOTE_NODE.finding(host, "it is a remote node")

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        return foresee(self.tools, self._scope, batches)

    def standing(self, hosts: Sequence[str]) -> Standing:
        return standing_of(self.tools.without(hosts))

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        peers = [host for name, host in self.tools.hosts.items() if name not in hosts]
        return gather(
            lambda: check_peers(peers),
            lambda: gate.judge_without(self.tools.without(hosts), self._scope, self.fitness),
        )

    def drain(self, turn: Turn) -> None:
        tools = self.tools.without(turn.leaving)
        view = tools.view()
        self._before_turn.setdefault(turn.host, view)
        if self._scope.drains:
            evacuation.evacuate(turn, tools, view)

    def hold(self, turn: Turn) -> None:
        if self._scope.drains:
            evacuation.confirm_empty(turn, self.tools.without(turn.leaving))

    def services(self, host: str) -> Sequence[Service]:
        return [ResourceRestart(self.tools, host, self._scope.resource)] if self._scope.resource else []

    def await_ready(self, turn: Turn) -> None:
        if self._scope.drains:
            rejoin.await_membership(turn, self.tools.without(turn.leaving), self._stack)

    def settle(self, turn: Turn) -> None:
        tools = self.tools.without(turn.leaving)
        before = self._before_turn.pop(turn.host, None) or tools.view()  # A resumed run has none.
        if self._scope.drains:
            before = rejoin.forgetting_failed_instances(before, tools.nodes[turn.host])
        try:
            rejoin.await_resources(turn, tools, before)
            if self._scope.absence(tools, before.status):
                rejoin.await_replicas(turn, tools, before, self.fitness)
        except (Failed, WaitExpired):
            with suppress(FabrollError):  # The first error is the one to report.
                if self._scope.drains:
                    rejoin.stand_aside(turn, tools, before)
            raise

    def locks(self) -> Sequence[LockStore]:
        """Through a lone host, the CIB is out of reach until its stack is started, which needs the lock."""
        lone = self.tools.hosts.values() if len(self.members) == 1 else ()
        return [CibLock(self.name, self.tools), *(LockFile(host, (host.name,)) for host in lone)]
