"""Masters that each serve the API themselves: a single one, or several behind a balancer."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

from fabroll.clusters.openshift import api
from fabroll.clusters.openshift.codes import OpenShiftCode
from fabroll.clusters.openshift.components import Components
from fabroll.clusters.openshift.facts import MasterFacts, check_master_units
from fabroll.clusters.pacemaker.scope import RESOURCE
from fabroll.extension import (
    Cluster,
    Failed,
    Finding,
    Forecast,
    Host,
    PeerCode,
    Service,
    Standing,
    Survey,
    Turn,
    check_client,
    check_peers,
    check_some_stay,
    now,
    once_per_look,
    one_look,
    side_by_side,
    steadily,
    unwell,
    why_replaced,
)

_SECONDS_TO_PROVE_STEADY = 15.0  # Three times the pause that OpenShift's units make before starting again.


class NativeMasters(Cluster):
    name = "openshift masters"
    judges_readiness = True
    has_leaders = False

    def __init__(self, survey: Survey, masters: Mapping[str, MasterFacts]) -> None:
        self.members = list(masters)
        self._survey, self._masters = survey, masters
        self._components = {host: Components(survey.hosts[host], it) for host, it in masters.items()}
        self._instances: dict[str, Mapping[str, str]] = {}  # What last ran on the hosts that we restarted.
        self._replaced_at: dict[str, float] = {}
        first = masters[self.members[0]]
        if name := first.cluster_hostname or (first.hostname if len(masters) == 1 else None):
            self.address = api.ready_url(first, name)

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        of_hosts = (finding for batch in batches for host in batch for finding in self._check(host))
        return Forecast([*of_hosts, *check_some_stay(self.members, batches)])

    def standing(self, hosts: Sequence[str]) -> Standing:
        return Standing(unwell((self._survey.hosts[host] for host in hosts), self._why_not_ready))

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        if peers := [self._survey.hosts[host] for host in self.members if host not in hosts]:
            return [*check_peers(peers, self._why_not_dependable), *self._check_unsteady(peers)]
        if nobody_stays := check_some_stay(self.members, [hosts]):
            return nobody_stays
        master = self._masters[hosts[0]]
        if master.master_count == 1 or (master.layout == "single" and master.master_count is None):
            return [PeerCode.OUTAGE.finding(hosts[0], "it is the only master, so its restart is an outage")]
        return [PeerCode.NO_PEERS.finding(hosts[0], "it is one of several masters, and no other is known")]

    def services(self, host: str) -> Sequence[Service]:
        resource = self._survey.settings[RESOURCE]
        if resource or self._survey.hosts[host].settings.units:
            return ()  # The operator has asked for something else.
        return self._components[host].services(lambda: self._why_api_not_ready(self._survey.hosts[host]))

    def hold(self, turn: Turn) -> None:
        """Controllers with a bad configuration start and then die, perhaps only after the gate has looked."""
        last = next((host for host in reversed(turn.done) if host in self._instances), None)
        if last and not self._survey.settings.reboots:
            running = self._components[last].running()
            if why := running.why_no_controllers or why_replaced(self._instances[last], running.instances):
                raise Failed(f"{last} has not stayed up since its restart: {why}")

    def await_ready(self, turn: Turn) -> None:
        host = self._survey.hosts[turn.host]

        @one_look()
        def look() -> str | None:
            return self._why_not_ready(host) or self._note_instances(host)

        stable_for = host.settings.stable_for
        turn.wait("the API", steadily(look, stable_for), limit=host.settings.timeout + stable_for)

    @once_per_look
    def _why_api_not_ready(self, host: Host) -> str | None:
        return api.why_not_ready(host, self._survey.facts[host.name], self._masters[host.name])

    def _why_not_ready(self, host: Host) -> str | None:
        no_api, no_controllers = side_by_side(
            lambda: self._why_api_not_ready(host),
            lambda: self._components[host.name].running().why_no_controllers,
        )
        return no_api or no_controllers

    def _why_not_dependable(self, host: Host) -> str | None:
        """A crash loop has a process some of the time, so one that was replaced must prove itself again."""
        why = self._why_not_ready(host)
        if host.name in self._instances and self._note_instances(host):
            self._replaced_at[host.name] = now()
        return why

    def _check_unsteady(self, peers: Sequence[Host]) -> Iterator[Finding]:
        message = "it has started again since its restart"
        for peer in peers:
            if now() - self._replaced_at.get(peer.name, -inf) < _SECONDS_TO_PROVE_STEADY:
                yield OpenShiftCode.MASTER_UNSTEADY.finding(peer.name, message)

    def _note_instances(self, host: Host) -> str | None:
        """Says which have started again since they were last noted."""
        before = self._instances.get(host.name, {})
        self._instances[host.name] = self._components[host.name].running().instances
        return why_replaced(before, self._instances[host.name])

    def _check(self, host: str) -> list[Finding]:
        facts, names = self._survey.facts[host], [unit.name for unit in self._components[host].units()]
        return [*check_client(host, facts), *check_master_units(self._survey.hosts[host], facts, names)]
