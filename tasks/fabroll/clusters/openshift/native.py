"""Masters that each serve the API themselves: a single one, or several behind a balancer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from fabroll.clusters.openshift import api
from fabroll.clusters.openshift.codes import OpenShiftCode
from fabroll.clusters.openshift.facts import MasterFacts, units_of
from fabroll.clusters.openshift.static_pods import PodRestart
from fabroll.clusters.peers import PeerCode, check_peers, unwell
from fabroll.clusters.units import UnitRestart, check_units
from fabroll.hosts.host import Host
from fabroll.hosts.http import check_client
from fabroll.hosts.parallel import each
from fabroll.hosts.survey import Survey
from fabroll.hosts.systemd import read_units
from fabroll.hosts.waiting import now, steadily
from fabroll.model.cluster import Cluster, Forecast, Service, Standing, Turn
from fabroll.model.errors import Failed
from fabroll.model.findings import Finding

_SECONDS_TO_PROVE_STEADY = 15.0  # Three times the pause that OpenShift's units make before starting again.


class NativeMasters(Cluster):
    name = "openshift masters"
    judges_readiness = True

    def __init__(self, survey: Survey, masters: Mapping[str, MasterFacts]) -> None:
        self.members = list(masters)
        self._survey, self._masters = survey, masters
        self._instances: dict[str, str] = {}  # What last ran on each host that we have restarted.
        self._replaced_at: dict[str, float] = {}
        first = masters[self.members[0]]
        if name := first.cluster_hostname or (first.hostname if len(masters) == 1 else None):
            self.address = api.ready_url(first, name)

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        return Forecast([finding for batch in batches for host in batch for finding in self._check(host)])

    def standing(self, hosts: Sequence[str]) -> Standing:
        return Standing(unwell((self._survey.hosts[host] for host in hosts), self._why_not_ready))

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        if peers := [self._survey.hosts[host] for host in self.members if host not in hosts]:
            return [*check_peers(peers, self._why_not_dependable), *self._check_unsteady(peers)]
        if len(hosts) > 1:
            return [PeerCode.NO_PEERS.finding(None, "the batch would take every master down at once")]
        master = self._masters[hosts[0]]
        if master.master_count == 1 or (master.layout == "single" and master.master_count is None):
            return [PeerCode.OUTAGE.finding(hosts[0], "it is the only master, so its restart is an outage")]
        return [PeerCode.NO_PEERS.finding(hosts[0], "it is one of several masters, and no other is known")]

    def services(self, host: str) -> Sequence[Service]:
        if self._survey.hosts[host].settings.units or self._survey.settings.resource:
            return ()  # The operator has asked for something else.
        first, *rest = self._components(host)
        return [_ThenReady(first, lambda: self._why_api_not_ready(self._survey.hosts[host])), *rest]

    def hold(self, turn: Turn) -> None:
        """Controllers with a bad configuration start and then die, perhaps only after the gate has looked."""
        last = next((host for host in reversed(turn.done) if host in self._instances), None)
        if last and not self._survey.settings.reboots:
            peer = self._survey.hosts[last]
            if why := self._why_no_controllers(peer) or self._why_replaced(peer, remember=False):
                raise Failed(f"{last} has not stayed up since its restart: {why}")

    def await_ready(self, turn: Turn) -> None:
        host = self._survey.hosts[turn.host]
        look = steadily(
            lambda: self._why_not_ready(host) or self._why_replaced(host), host.settings.stable_for
        )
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
        reasons = each(lambda check: check(host), (self._why_api_not_ready, self._why_no_controllers))
        return next(filter(None, reasons), None)

    def _why_no_controllers(self, host: Host) -> str | None:
        _, *controllers = self._components(host.name)
        return controllers[0].why_not_running() if controllers else None

    def _why_not_dependable(self, host: Host) -> str | None:
        """A crash loop has a process some of the time, so one that was replaced must prove itself again."""
        if host.name in self._instances and self._why_replaced(host):
            self._replaced_at[host.name] = now()
        return self._why_not_ready(host)

    def _check_unsteady(self, peers: Sequence[Host]) -> Iterator[Finding]:
        for peer in peers:
            if now() - self._replaced_at.get(peer.name, -inf) < _SECONDS_TO_PROVE_STEADY:
                yield OpenShiftCode.MASTER_UNSTEADY.finding(
                    peer.name, "it has started again since its restart"
                )

    def _why_replaced(self, host: Host, *, remember: bool = True) -> str | None:
        instance = " ".join(each(lambda component: component.instance(), self._components(host.name)))
        before = self._instances.get(host.name, instance)
        if remember:
            self._instances[host.name] = instance
        return None if instance == before else "one of its processes has started again"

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
