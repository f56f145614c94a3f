"""Whether a status shows all that its own summary counts. It may have been cut short, or filtered."""

from collections import Counter
from dataclasses import replace

from fabroll.clusters.pacemaker.status import Status


def with_xml_counts(status: Status, nodes: int | None, nodes_shown: int, instances: int | None) -> Status:
    """XML has an element for each. Without -r, an old crm_mon leaves out stopped instances."""
    status = _compare_nodes(status, nodes, nodes_shown)
    if not (missing := _missing_instances(status, instances)):
        return status
    room = sum(max(len(status.nodes) - count, 0) for count in _clone_sizes(status))
    return _short_of(status, missing, is_certain=missing > room)


def with_text_counts(
    status: Status, nodes: int | None, instances: int | None, *, tallied: int, counts_disabled: bool
) -> Status:
    """Text has no line for a guest's connection, an offline guest, or the members of a cloned group."""
    unlisted = max((nodes or 0) - len(status.nodes), 0)
    stopped = sum(not it.nodes for it in status.resources if it.agent)
    hidden = max((instances or 0) - len(status.resources), 0) if status.stopped_hidden else 0
    offline_guests = min(unlisted, stopped + hidden)  # Each has a container that does not run.
    status = _compare_nodes(status, nodes, len(status.nodes) + offline_guests)
    ids = {it.id for it in status.resources}
    connections = sum(node.kind == "guest" and node.name not in ids for node in status.nodes)
    if not status.stopped_hidden:
        connections += offline_guests
    if not (missing := _missing_instances(status, instances, tallied + connections)):
        return replace(status, stopped_hidden=status.stopped_hidden and instances is None)
    sizes, members = _clone_sizes(status), len(status.members)
    has_bundle = any(it.parents and it.parents[0].kind == "bundle" for it in status.resources)
    if status.stopped_hidden:  # A fence device may be stopped only because its node is in standby.
        may_be_harmless = not counts_disabled or any(node.standby for node in status.nodes)
        return _short_of(status, missing, is_certain=not (sizes or has_bundle or may_be_harmless))
    has_remote_nodes = (nodes or 0) > members  # They count for a clone.
    if has_bundle or (sizes and has_remote_nodes) or _are_folded_into_clones(missing, sizes, members):
        return status
    return _short_of(status, missing, is_certain=not sizes)


def _are_folded_into_clones(missing: int, sizes: list[int], members: int) -> bool:
    """Even with -r, a clone names each node once, whatever the size of its group."""
    unnamed = [members - size for size in sizes if size < members]
    if missing in (*unnamed, sum(unnamed)):  # Just what a lost `Stopped:` line would have named.
        return False
    return any(size >= min(members, 2) and missing % size == 0 for size in sizes if size)


def _compare_nodes(status: Status, counted: int | None, shown: int) -> Status:
    if counted is None or shown >= counted or not status.nodes:  # None at all is a finding of its own.
        return status
    return replace(status, left_out=(f"{counted - shown} of the {counted} nodes",))


def _missing_instances(status: Status, counted: int | None, without_line: int = 0) -> int:
    """Leaving out only what is disabled hides nothing."""
    if counted is None or status.enabled_count is None or not status.resources:
        return 0
    shown = status.resources  # A clone's orphaned instances are counted too.
    missing = min(counted - len(shown), status.enabled_count - sum(not it.disabled for it in shown))
    return max(missing - without_line, 0)


def _clone_sizes(status: Status) -> list[int]:
    in_clones = (it for it in status.resources if it.parents and it.parents[0].kind == "clone")
    return list(Counter(it.name for it in in_clones).values())


def _short_of(status: Status, missing: int, *, is_certain: bool) -> Status:
    if is_certain:
        return replace(status, left_out=(*status.left_out, f"{missing} of the enabled resource instances"))
    return replace(status, stopped_hidden=True)
