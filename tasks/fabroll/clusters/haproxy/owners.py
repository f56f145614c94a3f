"""Which host each server is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fabroll.clusters.haproxy.balancer import Balancer
from fabroll.clusters.haproxy.servers import Server
from fabroll.extension import Survey, hosts_by_place, places_of

# The addresses that are added the way that Pacemaker and keepalived add a virtual IP.
ALIAS_PROBE = (
    r"""ip -o addr show scope global | awk '/ secondary |\/(32|128) / { sub(/\/.*/, "", $4); print $4 }'"""
)

_LOOPBACK = frozenset({"127.0.0.1", "::1", "localhost"})

Table = Mapping[Balancer, Sequence[Server]]


class Owners:
    def __init__(self, places: Mapping[str, set[str]]) -> None:
        """`places` has each host's addresses and names."""
        self._hosts = hosts_by_place(places)
        self._places = {host: {it for it in own if it in self._hosts} for host, own in places.items()}

    def host_of(self, balancer: Balancer, server: Server) -> str | None:
        if server.endpoint.host in _LOOPBACK:
            return balancer.host.name
        configured = balancer.config.servers.get(server.path, server.endpoint)
        return self._hosts.get(server.endpoint.host) or self._hosts.get(configured.host)

    def places_of(self, balancer: Balancer, host: str) -> set[str]:
        return self._places[host] | (_LOOPBACK if host == balancer.host.name else set())

    def servers_of(self, balancer: Balancer, host: str) -> list[Server]:
        """As they are now."""
        servers = balancer.servers(self.places_of(balancer, host))
        return [server for server in servers if self.host_of(balancer, server) == host]

    def group(self, balancer: Balancer, servers: Iterable[Server]) -> dict[str, list[Server]]:
        grouped = defaultdict(list)
        for server in servers:
            if host := self.host_of(balancer, server):
                grouped[host].append(server)
        return dict(grouped)


def find_owners(survey: Survey, table: Table, aliases: Mapping[str, Iterable[str]]) -> Owners:
    """A virtual IP is not its holder's: it moves on when the host goes down, and must stay in service.

    An address that looks like one is taken for the host's own only where it stands for the host among others.
    """
    places = {host: _places(survey, host) for host in survey.hosts}
    doubtful = {alias for host in aliases for alias in aliases[host] if alias not in _declared(survey, host)}
    generous = Owners(places)
    backends: dict[tuple[Balancer, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for balancer, servers in table.items():
        for host, own in generous.group(balancer, servers).items():
            for server in own:
                backends[balancer, server.backend][host].add(server.endpoint.host)
    for hosts in backends.values():
        for addresses in hosts.values():
            if len(hosts) > 1 and addresses <= doubtful:
                doubtful -= addresses
    return Owners({host: own - doubtful for host, own in places.items()})


def _places(survey: Survey, host: str) -> set[str]:
    settings = survey.hosts[host].settings
    shared = settings.addresses("shared") | _LOOPBACK
    return (places_of(survey, host) | _declared(survey, host)) - shared


def _declared(survey: Survey, host: str) -> set[str]:
    """What is certainly the host's own: what the operator calls it, and its default address."""
    entry = survey.hosts[host].entry
    default = survey.facts[host].addresses[:1] if host in survey.facts else ()
    given = (host, entry.login.address, *entry.settings.addresses("own"), *default)
    return {place for place in given if place}
