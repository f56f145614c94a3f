"""Finding a node or a resource in a status, or saying why not."""

from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.placement import members_running
from fabroll.clusters.pacemaker.status import Node, Resource, Status
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.extension import Failed, Refused, UsageError


def node_in(status: Status, name: str) -> Node:
    if node := status.node(name):
        return node
    raise Failed(f"the cluster has no node named {name}")


def instances(status: Status, name: str) -> list[Resource]:
    if found := status.instances_of(name):
        return found
    known = ", ".join(dict.fromkeys(resource.name for resource in status.resources)) or "none"
    message = f"the cluster has no resource {name}; it has {known}"
    raise Refused.over([PacemakerCode.NO_SUCH_RESOURCE.finding(None, message)])


def active_node(status: Status, name: str) -> str:
    """The cluster node of a resource that should run once, or be promoted once."""
    parts = instances(status, name)
    promotable = is_promotable(parts)
    leading = [part for part in parts if part.role == "Promoted"] if promotable else parts
    nodes = sorted(members_running(status, leading))
    if len(nodes) == 1:
        return nodes[0]
    message = f"{name} {'is promoted' if promotable else 'runs'} on {' and '.join(nodes) or 'no node'}"
    raise Refused.over([PacemakerCode.NOT_RUNNING_ONCE.finding(None, message)])


def is_promotable(parts: list[Resource]) -> bool:
    """crm_mon does not mark a bundle as promotable, so there the roles have to tell."""
    return any(part.promotable or part.role in ("Promoted", "Unpromoted") for part in parts)


def named_node(tools: Tools, status: Status, name: str) -> Node:
    """By its name in the cluster, or by the name that the operator reaches it at."""
    if node := status.node(tools.nodes.get(name, name)):
        return node
    raise UsageError(
        f"the cluster has no node {name}; it has {', '.join(node.name for node in status.nodes)}"
    )
