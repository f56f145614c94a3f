"""Pure questions about where things run, now or in a prediction."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from fabroll.clusters.pacemaker.status import Resource, Status


def service_name(resource: Resource) -> str:
    """The name shared by the instances that can stand in for this one."""
    return resource.parents[0].id if resource.is_bundle_part else resource.name


def outermost(resource: Resource) -> str:
    """What a constraint has to name to move it."""
    return resource.parents[0].id if resource.parents else resource.name


def is_primary(resource: Resource) -> bool:
    """Whether clients notice when it moves. A fence device or one of a clone's equals goes unnoticed."""
    return resource.role == "Promoted" or not (resource.cloned or resource.is_fence_device)


def carriers(status: Status) -> dict[str, str]:
    """For each guest node, such as a bundle's replica, the cluster node that it runs on."""
    guests = {node.name for node in status.nodes if node.kind == "guest"}
    hosts = {resource.id: resource.nodes[0] for resource in status.resources if resource.nodes}
    return {guest: hosts[guest] for guest in guests if guest in hosts}


def members_running(status: Status, resources: Iterable[Resource]) -> list[str]:
    """The cluster nodes on which these run, or which carry the guests that they run in."""
    carried_by = carriers(status)
    return list(dict.fromkeys(carried_by.get(node, node) for it in resources for node in it.nodes))


def primaries(status: Status) -> dict[str, frozenset[str]]:
    """Each group, lone primitive and promoted clone, with the cluster nodes where it leads."""
    found: dict[str, set[str]] = defaultdict(set)
    carried_by = carriers(status)
    for resource in status.resources:
        if resource.nodes and is_primary(resource):
            found[outermost(resource)].update(carried_by.get(node, node) for node in resource.nodes)
    return {name: frozenset(nodes) for name, nodes in found.items()}


def promoted_clones(status: Status) -> set[str]:
    return {outermost(resource) for resource in status.resources if resource.role == "Promoted"}


def stranded(before: Status, after: Status) -> list[str]:
    """What ran before and runs nowhere after."""
    ran, runs = (
        {service_name(it): None for it in status.resources if it.nodes and not it.is_fence_device}
        for status in (before, after)
    )
    wanted = {service_name(it) for it in after.resources if not it.disabled and not it.orphaned}
    return [name for name in ran if name not in runs and name in wanted]


def unpromoted(before: Status, after: Status) -> list[str]:
    return sorted(promoted_clones(before) - promoted_clones(after))


def moves(before: Status, after: Status) -> dict[str, tuple[str, str]]:
    """Each primary that changes place, with where from and where to."""
    was, now = primaries(before), primaries(after)
    return {
        name: (", ".join(sorted(nodes - now[name])), ", ".join(sorted(now[name] - nodes)))
        for name, nodes in was.items()
        if name in now and nodes - now[name] and now[name] - nodes
    }


def still_on(status: Status, nodes: Collection[str], name: str | None = None) -> list[str]:
    """What is active or in progress on those nodes: everything, or the parts of `name`."""
    resources = status.resources if name is None else status.instances_of(name)
    guests = (guest for guest, carrier in carriers(status).items() if carrier in nodes)
    places = {*nodes, *guests}
    return [resource.name for resource in resources if not places.isdisjoint(resource.nodes)]
