"""Bringing a rebooted node back into the cluster."""

from collections.abc import Sequence

from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools, status_on
from fabroll.hosts.systemd import read_units
from fabroll.model.changes import Change
from fabroll.model.cluster import Turn


def rejoin(turn: Turn, tools: Tools, stack: Sequence[str]) -> None:
    """Many clusters leave the stack out of the boot on purpose, so start whatever the boot did not."""
    host, node = tools.hosts[turn.host], tools.nodes[turn.host]
    if idle := [unit.name for unit in read_units(host, stack) if unit.at_rest and not unit.active]:
        start = ("systemctl", "start", "--no-block", "--", *idle)
        turn.apply(Change(f"start {', '.join(idle)}", (turn.host,), start))

    def look() -> str | None:
        # A peer's word first: a node that is cut off sees itself online too.
        return _why_absent(tools.status(), node) or _why_absent(status_on(host), node)

    turn.wait("it to rejoin the cluster", look)


def _why_absent(status: Status, name: str) -> str | None:
    node = status.node(name)
    if node is None or node.state not in ("online", "standby"):
        return f"{name} is {node.state if node else 'not listed'}"
    return None if status.dc and status.quorum else "the cluster has no designated controller or no quorum"
