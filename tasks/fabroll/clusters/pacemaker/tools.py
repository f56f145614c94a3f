"""Reading a live cluster with the tools that have been the same from Pacemaker 1.1.13 to 3.0."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from fabroll.clusters.pacemaker.cib import Cib, parse_cib
from fabroll.clusters.pacemaker.quorum import QUORUM_PROBE, Quorum, parse_quorum
from fabroll.clusters.pacemaker.reading import Action, read_actions, read_status
from fabroll.clusters.pacemaker.status import Status
from fabroll.extension import (
    Command,
    Finding,
    Host,
    HostError,
    UsageError,
    first_answer,
    once_per_look,
    script,
)

T = TypeVar("T")

_BREAK = "\n==fabroll==\n"
NEXT_PART = f"printf '{_BREAK}'"

CRM_MON = """\
if status=$(crm_mon -1 -r --output-as=xml 2>/dev/null); then printf '%s\\n' "$status"
else crm_mon -1 -r --as-xml || exit; fi"""

_VIEW = f"""\
{CRM_MON}
{NEXT_PART}
cibadmin --query || exit
{NEXT_PART}"""

# What `crm_resource --wait` asks every two seconds, asked once. A CIB can hold passwords.
_OUTLOOK = f"""\
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
cibadmin --query >"$folder/cib.xml" || exit
export CIB_shadow_dir="$folder" CIB_file="$folder/cib.xml"
{CRM_MON}
{NEXT_PART}
crm_simulate -x "$CIB_file" -R"""


@dataclass(frozen=True)
class View:
    """The cluster as one member showed it in one round trip."""

    status: Status
    cib: Cib
    quorum: Quorum | None = None  # Only where it was asked for.


@dataclass(frozen=True)
class Outlook:
    """A status, and what the scheduler means to do about that very status."""

    status: Status
    actions: tuple[Action, ...]

    @property
    def why_busy(self) -> str | None:
        due = [f"{it.action.lower()} {it.resource or it.source}" for it in self.actions if not it.blocked]
        return f"the cluster has yet to {', '.join(due)}" if due else None


@dataclass(frozen=True)
class Tools:
    """Asks through the members that we can reach, and those that stay up before those that go."""

    hosts: Mapping[str, Host]
    nodes: Mapping[str, str]  # Each host's node name.
    leaving: Collection[str] = ()

    def without(self, leaving: Collection[str]) -> "Tools":
        return replace(self, leaving=leaving)

    @property
    def via(self) -> tuple[str, ...]:
        return tuple(sorted(self.hosts, key=lambda host: host in self.leaving))

    def nodes_of(self, hosts: Iterable[str]) -> list[str]:
        """Of those among the hosts that are members."""
        return [self.nodes[host] for host in hosts if host in self.nodes]

    def host_of(self, node: str | None) -> str | None:
        """The name that the operator knows a node by."""
        return next((host for host, its_node in self.nodes.items() if its_node == node), node)

    def by_host(self, findings: Iterable[Finding]) -> list[Finding]:
        """Findings about nodes, under the names that the operator gave."""
        return [replace(finding, host=self.host_of(finding.host)) for finding in findings]

    def ask(self, question: Callable[[Host], T]) -> T:
        return first_answer([self.hosts[host] for host in self.via], question)

    def status(self) -> Status:
        return self.ask(lambda host: _with_nodes(host, status_on(host)))

    def view(self, *, votes: bool = False) -> View:
        return self.ask(lambda host: _view_from(host, votes))

    def outlook(self) -> Outlook:
        return self.ask(_outlook_from)

    def why_busy(self) -> str | None:
        return self.outlook().why_busy


def read_parts(host: Host, command: Command, count: int, *, once: bool = False) -> list[str]:
    """The output of a script that prints `NEXT_PART` between its parts."""
    text = host.read(command, once=once)
    parts = text.split(_BREAK)
    if len(parts) != count:
        raise _unreadable(host, text)
    return parts


def parsed(host: Host, text: str, parse: Callable[[str], T | None]) -> T:
    """What a host prints and we cannot read is that host's fault, not the operator's."""
    try:
        if (result := parse(text)) is not None:
            return result
    except UsageError as error:
        raise HostError(host.name, f"Pacemaker's answer cannot be read: {error}") from None
    raise _unreadable(host, text)


@once_per_look
def status_on(host: Host) -> Status:
    text = host.read(script("crm_mon", CRM_MON))
    status = parsed(host, text, read_status)
    if status.nodes and _omits_settings(text):
        return parsed(host, host.read(("cibadmin", "--query")), parse_cib).complete(status)
    return status


@once_per_look
def _view_from(host: Host, votes: bool) -> View:
    command = script("crm_mon", f"{_VIEW}\n{QUORUM_PROBE}" if votes else _VIEW)
    status_text, cib_text, quorum_text = read_parts(host, command, 3)
    status, cib = _with_nodes(host, parsed(host, status_text, read_status)), parsed(host, cib_text, parse_cib)
    return View(
        cib.complete(status) if _omits_settings(status_text) else status,
        cib,
        parsed(host, quorum_text, parse_quorum) if votes else None,
    )


def _outlook_from(host: Host) -> Outlook:
    status, transition = read_parts(host, script("crm_simulate", _OUTLOOK), 2)
    return Outlook(
        _with_nodes(host, parsed(host, status, read_status)), parsed(host, transition, read_actions)
    )


def _omits_settings(status_xml: str) -> bool:
    """Before 1.1.16, crm_mon's XML has neither this flag nor any target role."""
    return "maintenance-mode=" not in status_xml


def _with_nodes(host: Host, status: Status) -> Status:
    if not status.nodes:
        raise HostError(host.name, f"crm_mon lists no nodes: {status.complaint or 'Pacemaker is starting'}")
    return status


def _unreadable(host: Host, text: str) -> HostError:
    return HostError(host.name, f"Pacemaker's answer cannot be read: {' '.join(text.split())[:80]!r}")
