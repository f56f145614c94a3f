"""One HAProxy process, as its socket shows it."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from shlex import quote

from fabroll.clusters.haproxy import wire
from fabroll.clusters.haproxy.config import Config
from fabroll.clusters.haproxy.servers import SHOW_SERVERS, Server, parse_servers
from fabroll.extension import Change, Command, Failed, Host, HostError, http, why_closed

# HAProxy is lax about servers' names, and a semicolon in one would start another command.
_SAFE_PATH = re.compile(r"[\w.:-]+/[\w.:-]+", re.ASCII)


@dataclass(frozen=True)
class Switch:
    """A change of ours to some servers' state."""

    change: Change
    servers: Sequence[str]
    to: str
    back_to: str


@dataclass(frozen=True, eq=False)
class Balancer:
    host: Host
    tool: str
    socket: str
    config: Config
    is_admin: bool

    def __str__(self) -> str:
        return self.host.name

    def servers(self, at: Collection[str] | None = None) -> list[Server]:
        """All of them, or those at these addresses and names. Only those cross the network."""
        if at is None:
            return self._read(wire.tell(self.tool, self.socket, SHOW_SERVERS))
        named = {path for path, endpoint in self.config.servers.items() if endpoint.host in at}
        words = (*at, *(path.partition("/")[2] for path in named))
        servers = self._read(wire.show(self.tool, self.socket, words))
        return [server for server in servers if server.endpoint.host in at or server.path in named]

    def switch(self, servers: Iterable[Server], *, was: Sequence[str], to: str, back_to: str) -> Change:
        """Its undo touches only the servers that are still as it left them."""
        paths = [self._checked(server) for server in servers]
        orders = "; ".join(f"set server {path} state {back_to}" for path in paths)
        return Change(
            f"{', '.join(paths)} {'is' if len(paths) == 1 else 'are'} in {to} on {self}",
            (self.host.name,),
            wire.switch(self.tool, self.socket, paths, was=was, to=to),
            undo=wire.switch(self.tool, self.socket, paths, was=[to], to=back_to),
            by_hand=f"echo {quote(orders)} | socat stdio {quote(self.socket)}",
        )

    def switches_among(self, changes: Iterable[Change]) -> list[Switch]:
        switches = []
        for change in changes:
            if change.undo and change.via == (self.host.name,):
                socket, to, servers = wire.read_switch(change.command)
                if socket == self.socket:
                    switches.append(Switch(change, servers, to, back_to=wire.read_switch(change.undo)[1]))
        return switches

    def distrust(self, server: Server) -> Change:
        """Mark the server down, so that nothing but its own checks can bring it up."""
        line = f"set server {self._checked(server)} health down"
        summary = f"have {self} check {server.path} afresh"
        return Change(summary, (self.host.name,), wire.tell(self.tool, self.socket, line))

    def why_closed(self, server: Server) -> str | None:
        port = server.endpoint.port
        reason = why_closed(self.host, server.endpoint.host, port) if port else None
        return reason and f"{self} cannot reach {reason}"

    def count_connections(self, server: Server) -> int:
        """As the kernel has it: the socket knows nothing of those from before a reload."""
        peer = http.bracketed(server.endpoint.host) + (
            f":{server.endpoint.port}" if server.endpoint.port else ""
        )
        command = ("ss", "-tn", "state", "established", "dst", peer)
        return len(self.host.read(command).splitlines()[1:])

    def _read(self, command: Command) -> list[Server]:
        said = self.host.read(command)
        if (servers := parse_servers(said, self.config.servers)) is None:
            raise HostError(self.host.name, f"{self.socket} lists no servers, but says {said.strip()[:80]!r}")
        return servers

    def _checked(self, server: Server) -> str:
        if not _SAFE_PATH.fullmatch(server.path):
            raise Failed(
                f"{self} has a server named {server.path!r}, which is not safe to send to its socket"
            )
        return server.path
