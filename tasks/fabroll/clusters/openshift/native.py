"""Masters that each serve the API themselves: a single one, or several behind a balancer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fabroll.clusters.openshift import api
from fabroll.clusters.openshift.facts import MasterFacts, units_of
from fabroll.clusters.openshift.static_pods import PodRestart
from fabroll.clusters.peers import PeerCode, check_peers, unwell
from fabroll.clusters.units import UnitRestart, check_units
from fabroll.hosts.host import Host
from fabroll.hosts.http import check_client
from fabroll.hosts.survey import Survey
from fabroll.hosts.systemd import read_units
from fabroll.hosts.waiting import steadily
from fabroll.model.cluster import Cluster, Forecast, Service, Standing, Turn
from fabroll.model.findings import Finding


class NativeMasters(Cluster):
    name = "openshift masters"
    judges_readiness = True

    def __init__(self, survey: Survey, masters: Mapping[str, MasterFacts], *, balanced: bool) -> None:
        self.members = list(masters)
        self._survey, self._masters, self._balanced = survey, masters, balanced
        first = masters[self.members[0]]
        if name := first.cluster_hostname or (first.hostname if len(masters) == 1 else None):
            self.address = api.ready_url(first, name)

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        return Forecast([finding for batch in batches for host in batch for finding in self._check(host)])

    def standing(self, hosts: Sequence[str]) -> Standing:
        return Standing(unwell((self._survey.hosts[host] for host in hosts), self._why_not_ready))

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        if peers := [self._survey.hosts[host] for host in self.members if host not in hosts]:
            return check_peers(peers, self._why_not_ready)
        if len(hosts) > 1:
            return [PeerCode.NO_PEERS.finding(None, "the batch would take every master down at once")]
        master = self._masters[hosts[0]]
        if master.master_count == 1 or (master.layout == "single" and master.master_count is None):
            return [PeerCode.OUTAGE.finding(hosts[0], "it is the only master, so its restart is an outage")]
        if self._balanced:  # The balancer knows the others, and judges for itself.
            return []
        return [PeerCode.NO_PEERS.finding(hosts[0], "it is one of several masters, and no other is known")]

    def services(self, host: str) -> Sequence[Service]:
        if self._survey.hosts[host].settings.units or self._survey.settings.resource:
            return ()  # The operator has asked for something else.
        first, *rest = self._components(host)
        return [_ThenReady(first, lambda: self._why_api_not_ready(self._survey.hosts[host])), *rest]

    def await_ready(self, turn: Turn) -> None:
        host = self._survey.hosts[turn.host]
        look = steadily(lambda: self._why_not_ready(host), host.settings.stable_for)
        turn.wait("the API", look, limit=host.settings.timeout + host.settings.stable_for)

    def _components(self, name: str) -> list[UnitRestart | PodRestart]:
        host, master = self._survey.hosts[name], self._masters[name]
        unit = f"{master.service_prefix}-master"
        if master.layout == "static-pods":
            return [PodRestart(host, part, f"{unit}-{part}") for part in ("api", "controllers")]
        if master.layout == "single":
            return [UnitRestart(host, unit)]
        return [
            UnitRestart(host, f"{unit}-api"),
            UnitRestart(host, f"{unit}-controllers", may_stay_activating=True),
        ]

    def _why_api_not_ready(self, host: Host) -> str | None:
        return api.why_not_ready(host, self._survey.facts[host.name], self._masters[host.name])

    def _why_not_ready(self, host: Host) -> str | None:
        _, *controllers = self._components(host.name)
        reasons = (component.why_not_running() for component in controllers)
        return self._why_api_not_ready(host) or next(filter(None, reasons), None)

    def _check(self, host: str) -> Iterator[Finding]:
        facts = self._survey.facts[host]
        yield from check_client(host, facts)
        names = [component.name for component in self._components(host) if isinstance(component, UnitRestart)]
        surveyed = units_of(facts)
        if surveyed.keys() >= set(names):
            yield from check_units(host, (surveyed[name] for name in names))
        else:  # Its openshift.fact gives a prefix that no release used.
            yield from check_units(host, read_units(self._survey.hosts[host], names))


@dataclass(frozen=True)
class _ThenReady:
    """The controllers need the API, so its restart is not over until it is ready."""

    service: Service
    why_not_ready: Callable[[], str | None]
    runs_here = True

    @property
    def name(self) -> str:
        return self.service.name

    def instance(self) -> str:
        return self.service.instance()

    def restart(self, turn: Turn) -> None:
        self.service.restart(turn)

    def has_begun(self, before: str) -> bool:
        return self.service.has_begun(before)

    def prove(self, turn: Turn, before: str) -> None:
        self.service.prove(turn, before)
        turn.wait("the API", self.why_not_ready)
