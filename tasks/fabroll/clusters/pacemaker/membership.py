"""Which hosts are Pacemaker nodes, of which cluster, and under what name."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass

from fabroll.clusters.pacemaker.cib import Cib, parse_cib
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.extension import SHOW_UNITS, Facts, Survey, UsageError, parse_units

# The tools are slow to start, so other hosts are spared them.
_IS_CONFIGURED = "[ -e /etc/corosync/corosync.conf ]"
_MAY_RUN = f"{_IS_CONFIGURED} || grep -qs ^pacemaker /proc/[0-9]*/comm"
_UNITS = "pacemaker pacemaker_remote"
_SAVED_CIB = "/var/lib/pacemaker/cib/cib.xml"

# The files are there even while the stack is down, as it is after a reboot that did not start it.
PROBES = {
    "pacemaker.units": f"command -v crm_mon >/dev/null && {{ {_MAY_RUN}; }} && {SHOW_UNITS} {_UNITS}",
    "pacemaker.corosync": f"{_IS_CONFIGURED} && cat /etc/corosync/corosync.conf",
    "pacemaker.node": f"{_IS_CONFIGURED} && timeout 5 crm_node --name",
    "pacemaker.cib": f"{_IS_CONFIGURED} && {{ timeout 20 cibadmin --query || cat {_SAVED_CIB}; }}",
}


@dataclass(frozen=True)
class Membership:
    name: str
    tools: Tools
    cib: Cib  # As at the survey.
    stack: tuple[str, ...]  # The units that make a node a member.


def find_memberships(survey: Survey) -> list[Membership]:
    by_cluster: dict[str, list[str]] = defaultdict(list)
    for host in survey.members:
        if is_member(survey.facts[host]):
            by_cluster[_identity(survey.probed(host, "pacemaker.corosync"))].append(host)
    return [_membership(survey, name, hosts) for name, hosts in by_cluster.items()]


def is_member(facts: Facts) -> bool:
    configured = facts.probed.get("pacemaker.corosync") and facts.probed.get("pacemaker.cib")
    return bool(configured) or _in_use(
        facts, "pacemaker", when_enabled=bool(facts.probed.get("pacemaker.corosync"))
    )


def is_remote_node(facts: Facts) -> bool:
    return _in_use(facts, "pacemaker_remote", when_enabled=False)


def node_name(facts: Facts) -> str | None:
    if len(said := facts.probed.get("pacemaker.node", "").split()) == 1:
        return said[0]
    if not (is_member(facts) or is_remote_node(facts)):
        return None
    for block in re.findall(
        r"\bnode\s*\{([^}]*)\}", _uncommented(facts.probed.get("pacemaker.corosync", ""))
    ):
        node = dict(re.findall(r"(\w+)\s*:\s*(\S+)", block))
        address = node.get("ring0_addr", "")
        if facts.names & {address, node.get("name")}:
            return (
                node.get("name") or (address if address not in facts.addresses else None) or _nodename(facts)
            )
    return _nodename(facts)


def _nodename(facts: Facts) -> str:
    return facts.boot.nodename if facts.boot else facts.fqdn


def _in_use(facts: Facts, name: str, *, when_enabled: bool) -> bool:
    units = parse_units(facts.probed.get("pacemaker.units", ""))
    return any(unit.name == name and (unit.active or (when_enabled and unit.enabled)) for unit in units)


def _identity(corosync_conf: str) -> str:
    """Names such as `hacluster` recur, so the members' addresses count too."""
    pattern = r"\b(cluster_name|ring0_addr|mcastaddr|memberaddr)\s*:\s*(\S+)"
    settings = sorted(re.findall(pattern, _uncommented(corosync_conf)))
    digest = hashlib.sha256(repr(settings).encode()).hexdigest()[:8]
    return f"pacemaker {dict(settings).get('cluster_name', 'cluster')} {digest}"


def _uncommented(text: str) -> str:
    return re.sub(r"(?m)^\s*#.*$", "", text)


def _membership(survey: Survey, name: str, hosts: list[str]) -> Membership:
    # A host whose stack is down is asked last, and its copy of the CIB may be old.
    hosts = sorted(hosts, key=lambda host: not survey.probed(host, "pacemaker.node"))
    try:
        cib = parse_cib(survey.probed(hosts[0], "pacemaker.cib")) or Cib()
    except UsageError:
        cib = Cib()  # Every decision reads it again, and then reports why it cannot.
    has_device = re.search(r"\bdevice\s*\{", _uncommented(survey.probed(hosts[0], "pacemaker.corosync")))
    stack = ("corosync", *(["corosync-qdevice"] if has_device else []), "pacemaker")
    return Membership(name, _tools(survey, hosts), cib, stack)


def tools_for(survey: Survey) -> Tools:
    """For tasks that only look, and take all the hosts to be one cluster."""
    return _tools(survey, survey.members)


def _tools(survey: Survey, hosts: list[str]) -> Tools:
    nodes = {host: node_name(survey.facts[host]) or host for host in hosts}
    return Tools({host: survey.hosts[host] for host in hosts}, nodes)


def node_of(survey: Survey, host: str, status: Status) -> str:
    facts = survey.facts[host]
    named = (node.name for node in status.nodes if node.name == host or node.name in facts.names)
    return node_name(facts) or next(named, host)
