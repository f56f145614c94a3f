"""Reading a live cluster with the tools that have been the same from Pacemaker 1.1.13 to 3.0."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

from fabroll.clusters.pacemaker.cib import Cib, parse_cib
from fabroll.clusters.pacemaker.quorum import QUORUM_PROBE, Quorum, parse_quorum
from fabroll.clusters.pacemaker.reading import read_actions, read_status
from fabroll.clusters.pacemaker.status import Status
from fabroll.hosts.host import Host, first_answer
from fabroll.model.commands import Command, script
from fabroll.model.errors import HostError, UsageError

T = TypeVar("T")

CRM_MON = """\
if status=$(crm_mon -1 -r --output-as=xml 2>/dev/null); then printf '%s\\n' "$status"
else crm_mon -1 -r --as-xml; fi"""

# What `crm_resource --wait` asks every two seconds, asked once. A CIB can hold passwords.
_PLANNED = """\
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
cibadmin --query >"$folder/cib.xml" && CIB_shadow_dir=$folder crm_simulate -x "$folder/cib.xml" -R"""


def read_parsed(host: Host, command: Command, parse: Callable[[str], T | None]) -> T:
    """What a host prints and we cannot read is that host's fault, not the operator's."""
    text = host.read(command)
    try:
        if (parsed := parse(text)) is not None:
            return parsed
    except UsageError as error:
        raise HostError(host.name, f"Pacemaker's answer cannot be read: {error}") from None
    raise HostError(host.name, f"Pacemaker's answer cannot be read: {' '.join(text.split())[:80]!r}")


def status_on(host: Host) -> Status:
    return read_parsed(host, script("crm_mon", CRM_MON), read_status)


@dataclass(frozen=True)
class Tools:
    """Asks through the members that we can reach, and those that stay up before those that go."""

    hosts: Mapping[str, Host]
    nodes: Mapping[str, str]  # Each host's node name.
    leaving: Collection[str] = ()

    def without(self, leaving: Collection[str]) -> "Tools":
        return Tools(self.hosts, self.nodes, leaving)

    @property
    def via(self) -> tuple[str, ...]:
        return tuple(sorted(self.hosts, key=lambda host: host in self.leaving))

    def host_of(self, node: str | None) -> str | None:
        """The name that the operator knows a node by."""
        return next((host for host, its_node in self.nodes.items() if its_node == node), node)

    def ask(self, question: Callable[[Host], T]) -> T:
        return first_answer([self.hosts[host] for host in self.via], question)

    def status(self) -> Status:
        return self.ask(_status_with_nodes)

    def cib(self) -> Cib:
        return self.ask(lambda host: read_parsed(host, ("cibadmin", "--query"), parse_cib))

    def quorum(self) -> Quorum:
        return self.ask(lambda host: read_parsed(host, script("quorum", QUORUM_PROBE), parse_quorum))

    def why_busy(self) -> str | None:
        """What the scheduler still means to do."""
        actions = self.ask(lambda host: read_parsed(host, script("planned", _PLANNED), read_actions))
        due = [f"{it.action.lower()} {it.resource or it.source}" for it in actions if not it.blocked]
        return f"the cluster has yet to {', '.join(due)}" if due else None


def _status_with_nodes(host: Host) -> Status:
    if not (status := status_on(host)).nodes:
        raise HostError(host.name, f"crm_mon lists no nodes: {status.complaint or 'Pacemaker is starting'}")
    return status
