"""Ask Pacemaker where a resource runs. A passive host's systemd may say anything, so it is not asked."""

from dataclasses import dataclass

from fabroll.clusters.pacemaker.cluster import DEFAULT_RESOURCE
from fabroll.clusters.pacemaker.lookup import active_node, instances, is_promotable
from fabroll.clusters.pacemaker.membership import node_of, tools_for
from fabroll.clusters.pacemaker.placement import members_running
from fabroll.clusters.pacemaker.scope import RESOURCE
from fabroll.hosts.survey import Survey


@dataclass(frozen=True)
class Placement:
    resource: str
    active: str | None  # The host, or the node's name if it is not among them. None for a plain clone.
    nodes: list[str]  # Every node that runs it, in any role.
    passive: list[str]


def find_active(survey: Survey) -> Placement:
    resource, status = survey.settings[RESOURCE] or DEFAULT_RESOURCE, tools_for(survey).status()
    parts = instances(status, resource)
    nodes = sorted(members_running(status, parts))
    host_of = {node_of(survey, host, status): host for host in survey.members}
    if nodes and parts[0].cloned and not is_promotable(parts):
        return Placement(resource, None, nodes, [host for node, host in host_of.items() if node not in nodes])
    active = active_node(status, resource)
    passive = [host for node, host in host_of.items() if node != active]
    return Placement(resource, host_of.get(active, active), nodes, passive)
