"""Who is left to serve in each backend when some hosts go."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from fabroll.clusters.haproxy.servers import READY, Server

_SAMPLE = 3


class Backends:
    """The servers of one balancer at one moment."""

    def __init__(self, servers: Iterable[Server], by_host: Mapping[str, Sequence[Server]]) -> None:
        self._by_host = by_host
        self._servers: dict[str, list[Server]] = defaultdict(list)
        self._trackers: dict[str, list[Server]] = defaultdict(list)
        for server in servers:
            self._servers[server.backend].append(server)
            if server.tracks:
                self._trackers[server.tracks].append(server)

    def lost_with(self, hosts: Iterable[str]) -> dict[Server, str]:
        """The servers that go out with these hosts, those that track them included, and with which."""
        lost = {}
        for host in hosts:
            going = list(self._by_host.get(host, ()))
            while going:
                server = going.pop()
                lost[server] = host
                going += self._trackers.get(server.path, ())
        return lost

    def others(self, backend: str, lost: Collection[Server]) -> Iterator[Server]:
        return (server for server in self._servers[backend] if server not in lost)

    def likely_stayers(self, hosts: Iterable[str]) -> set[str] | None:
        """The addresses of a few live servers beside these hosts'. None where a few would not tell all."""
        if self._trackers:
            return None
        lost = self.lost_with(hosts)
        live = (
            (one for one in self.others(name, lost) if one.live) for name in {one.backend for one in lost}
        )
        return {server.endpoint.host for servers in live for server in islice(servers, _SAMPLE)} - {""}

    def why_down(self, host: str) -> str | None:
        """A host that is down in only some backends may be so by design, as a replica in the primary's."""
        in_use = [server for server in self._by_host.get(host, ()) if server.state == READY]
        return str(in_use[0]) if in_use and all(server.down for server in in_use) else None

    def mended_by_restart(self, host: str) -> list[Server]:
        servers = self._by_host[host] if self.why_down(host) else ()
        return [server for server in servers if server.state == READY and server.weight]
