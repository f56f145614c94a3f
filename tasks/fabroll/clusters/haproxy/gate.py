"""No backend may lose its last live server."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from fabroll.clusters.haproxy.balancer import Balancer
from fabroll.clusters.haproxy.capacity import Backends
from fabroll.clusters.haproxy.codes import HAProxyCode
from fabroll.clusters.haproxy.owners import Owners
from fabroll.clusters.haproxy.servers import Server
from fabroll.extension import Finding, Host, check_peers

_REASONS_SHOWN = 3


@dataclass
class Gate:
    """One look at one balancer."""

    balancer: Balancer
    backends: Backends
    owners: Owners
    hosts: Mapping[str, Host]
    held_by_us: Callable[[Server], bool]  # A server that we drained still counts as one that is to be lost.
    _peers: dict[str, list[Finding]] = field(default_factory=dict)

    def judge(self, hosts: Sequence[str]) -> Iterator[Finding]:
        lost = self.backends.lost_with(hosts)
        for backend, host in self._at_stake(lost).items():
            reasons = []
            # One that stays is enough, so the cost does not grow with the backend.
            for server in sorted(self.backends.others(backend, lost), key=lambda one: not one.vouched_for):
                if (reason := self._why_no_help(server)) is None:
                    break
                reasons.append(reason)
            else:
                yield self._last_live(host, backend, reasons)

    def foresee(self, batches: Iterable[Sequence[str]]) -> Iterator[Finding]:
        mended: set[Server] = set()
        for batch in batches:
            lost = self.backends.lost_with(batch)
            for backend, host in self._at_stake(lost).items():
                left = (one for one in self.backends.others(backend, lost) if one.live or one in mended)
                if (first := next(left, None)) is None:
                    yield self._last_live(host, backend, map(str, self.backends.others(backend, lost)))
                elif first.backup and all(server.backup for server in left):
                    message = f"without it, {backend} on {self.balancer} has only backup servers"
                    yield HAProxyCode.ONLY_BACKUP_LEFT.finding(host, message)
            mended.update(server for host in batch for server in self.backends.mended_by_restart(host))

    def _at_stake(self, lost: Mapping[Server, str]) -> dict[str, str]:
        """Each backend that would lose something, with a host that it would lose it to."""
        return {
            server.backend: host for server, host in lost.items() if server.live or self.held_by_us(server)
        }

    def _why_no_help(self, server: Server) -> str | None:
        if not server.live:
            return str(server)
        if peer := self.owners.host_of(self.balancer, server):
            if peer not in self._peers:
                self._peers[peer] = check_peers([self.hosts[peer]])
            if self._peers[peer]:
                return str(self._peers[peer][0])
        return None if server.vouched_for else self.balancer.why_closed(server)

    def _last_live(self, host: str, backend: str, reasons: Iterable[str]) -> Finding:
        others = "; ".join(islice(reasons, _REASONS_SHOWN)) or "no other server stays"
        message = f"without it, {backend} on {self.balancer} has no live server: {others}"
        return HAProxyCode.LAST_LIVE_SERVER.finding(host, message)
