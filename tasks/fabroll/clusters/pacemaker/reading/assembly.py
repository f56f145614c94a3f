"""Even out the differences between views, so that one cluster gives one status."""

from collections.abc import Iterable
from dataclasses import replace

from fabroll.clusters.pacemaker.status import Node, Resource

_PROMOTABLE_ROLES = {"Promoted", "Unpromoted", "Promoting", "Demoting"}


def assemble_nodes(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """Without offline guests, which only mirror their stopped containers and which most views omit."""
    return tuple(
        node
        for node in nodes
        if node.kind != "guest" or node.state != "offline" or node.standby or node.maintenance
    )


def assemble_resources(listed: Iterable[Resource], under_nodes: Iterable[Resource]) -> tuple[Resource, ...]:
    """Join the resource section with what `--group-by-node` prints under each node; they overlap."""
    resources = [
        resource for resource in listed if resource.nodes or resource.pending or not resource.orphaned
    ]
    placed = {(resource.name, node) for resource in resources for node in resource.nodes}
    for resource in under_nodes:
        if not placed.issuperset((resource.name, node) for node in resource.nodes):
            resources.append(resource)
            placed.update((resource.id, node) for node in resource.nodes)
    return _mark_promotable_bundles(resources)


def _mark_promotable_bundles(resources: list[Resource]) -> tuple[Resource, ...]:
    """No output says that a bundle is promotable; only the roles inside it show that."""
    marked = {
        resource.parents: (replace(resource.parents[0], promotable=True),)
        for resource in resources
        if resource.role in _PROMOTABLE_ROLES and [parent.kind for parent in resource.parents] == ["bundle"]
    }
    return tuple(
        replace(resource, parents=marked[resource.parents]) if resource.parents in marked else resource
        for resource in resources
    )
