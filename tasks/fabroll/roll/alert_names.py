"""The names and addresses by which an alert can mean one host, and no other."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from fabroll.hosts.survey import places_of
from fabroll.inventory.roster import is_ipv6
from fabroll.roll.topology import Topology
from fabroll.steps.unhandled import managed_addresses

_PORT = "(:[0-9]+)?"
_NAME = re.compile(r"[\w.:-]+")
_ADDRESS = re.compile(r"[0-9.]+|[0-9a-f]*:[0-9a-f:.]+")
_LOOPBACK = re.compile(r"localhost(\..*)?|127\.[0-9.]+|::1")
# In `ip -o addr`. Machines outside the run have the same addresses on such interfaces.
_ON_A_LOCAL_INTERFACE = re.compile(
    r"^\d+: (?:lo|docker\w+|br-[0-9a-f]{12}|virbr\d+|lx[cd]br\d+|podman\d+|kube-ipvs\d+|nodelocaldns)"
    r"\s+inet6? ([0-9a-f.:]+)",
    re.MULTILINE,
)


def own_names(topology: Topology, hosts: Iterable[str]) -> dict[str, set[str]]:
    survey = topology.survey
    machines = defaultdict(set)  # A balancer may be one of the targets under another name.
    for host in survey.hosts:
        boot = survey.facts[host].boot if host in survey.facts else None
        for place in places_of(survey, host):
            machines[place.lower()].add(boot or host)

    def names_of(host: str) -> set[str]:
        places = {it for it in places_of(survey, host) if it == host or len(machines[it.lower()]) == 1}
        spellings = {*places, *(place.lower() for place in places)} - _not_its_own(topology, host)
        return {it for it in spellings if _NAME.fullmatch(it) and not _LOOPBACK.fullmatch(it)}

    return {host: names_of(host) for host in hosts if host in survey.hosts}


def _not_its_own(topology: Topology, host: str) -> set[str]:
    survey = topology.survey
    entry = survey.hosts[host].entry
    moving = [
        *entry.settings.ignore,
        *(it for cluster in topology.clusters_of(host) for it in cluster.manages(host)),
    ]
    if host in survey.facts:
        local = _ON_A_LOCAL_INTERFACE.findall(survey.probed(host, "addresses"))
        moving += [*managed_addresses(survey, host), *(it for it in local if it != entry.login.address)]
    return {*filter(_ADDRESS.fullmatch, moving), *entry.settings.addresses("shared")}


def pattern_for(names: Collection[str]) -> str:
    """For Go and Python alike. A bare IPv6 address takes no port, which would make another address of it."""
    before_a_port = (re.escape(f"[{name}]" if is_ipv6(name) else name) for name in sorted(names))
    bare = "".join(f"|{re.escape(name)}" for name in sorted(names) if is_ipv6(name))
    return f"^(({'|'.join(before_a_port)}){_PORT}{bare})$"


def names_in(pattern: str) -> set[str]:
    """The reverse of `pattern_for`."""
    return set(_NAME.findall(pattern.replace(_PORT, "").replace("\\", "")))


def name_in(label: str) -> str:
    """A label's value without its port."""
    return label if is_ipv6(label) else re.sub(r":[0-9]+$", "", label).removeprefix("[").removesuffix("]")
