"""Making a change again from what a lock says of it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fabroll.clusters.pacemaker import edits, records, stack
from fabroll.clusters.pacemaker.cib import Cib, LastingStandby
from fabroll.clusters.pacemaker.client import Client
from fabroll.clusters.pacemaker.records import AnyRecord, read_record
from fabroll.clusters.pacemaker.status import Node
from fabroll.extension import Change

_BAN = re.compile(r"(\S+) is banned from (leading on )?([^\s,]+)")


def record_in(data: Mapping[str, Any], cib: Cib, own_node: str | None) -> AnyRecord | None:
    """None unless it is about a node of this cluster."""
    is_old = data.get("kind") == "format-1"
    record = read_record(_from_format_1(data, cib, own_node) if is_old else data)
    return record if record and record.node in cib.node_ids else None


def rebuild(record: AnyRecord, host: str, cib: Cib, client: Client, units: Sequence[str]) -> Change | None:
    """`units` are those of the cluster stack."""
    node, via = Node(record.node, online=False, id=cib.node_ids[record.node]), client.without([host]).via
    match record:
        case records.Standby():
            found = LastingStandby(record.set_id, record.id, record.value)
            return edits.standby(found, node, via, record.stops, record.shortfall)
        case records.TransientStandby():
            return edits.keep_standby_until_reboot(node, via)
        case records.Bans():
            return edits.bans(record.purpose, node, record.bans, via)
        case records.Disabled():
            return edits.may_be_disabled(record.resource, node.name, via)
        case records.StackStopped():
            return stack.stopped(host, node.name, units, record.units) if host else None
        case records.StackKeptStopped():
            return stack.kept_stopped(host, node.name, record.units) if host else None


def _from_format_1(data: Mapping[str, Any], cib: Cib, own_node: str | None) -> dict[str, Any]:
    """The first release kept no records, but its summaries and ids say as much."""
    summary, undo = str(data.get("summary")), str(data.get("undo"))
    if summary.endswith(" may be disabled") and "fabroll-stop-" in undo:
        node = own_node or next(iter(cib.node_ids), "")  # Its undo is the same for any node.
        return records.Disabled(node, summary.partition(" ")[0]).as_data()
    for node, node_id in cib.node_ids.items():
        if summary == f"{node} is in standby" and f"[@id='fabroll-standby-{node_id}']" in undo:
            return records.Standby(node).as_data()
        if summary == f"{node} is owed the transient standby that it had":
            return records.TransientStandby(node).as_data()
        for purpose in ("steer", "restart", "move", "move-back"):
            if f"'fabroll-{purpose}-{node_id}-ban-'" in undo:
                bans = (
                    records.Ban(resource, place, cib.promoted_role if leading else None)
                    for resource, leading, place in _BAN.findall(summary)
                )
                return records.Bans(node, purpose, tuple(bans)).as_data()
    return {}
