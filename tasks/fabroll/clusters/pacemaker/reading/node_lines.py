"""The lines of a text status that name nodes."""

import re
from dataclasses import replace

from fabroll.clusters.pacemaker.status import Node, NodeKind

_LIST = re.compile(r"(?P<label>\w+): \[(?P<entries>[^\[\]]*)\]")
_LIST_ENTRY = re.compile(r"(?P<name>[^\s()]+)(?: \((?P<id>[^\s()]+)\))?")
_LIST_LABELS: dict[str, tuple[NodeKind, bool]] = {
    "Online": ("member", True),
    "OFFLINE": ("member", False),
    "RemoteOnline": ("remote", True),
    "RemoteOFFLINE": ("remote", False),
    "GuestOnline": ("guest", True),
    "Containers": ("guest", True),
}

_SINGLE = re.compile(
    r"(?P<kind>|Remote|Guest|Container)Node (?P<name>\S+)(?: \((?P<id>[^\s()]+)\))?: "
    r"(?P<state>\w+(?: \((?!health )[^()]*\))?)"
    r"(?: \(health is (?P<health>RED|YELLOW)\))?(?:, feature set [<\d.]+)?:?"
)
_KINDS: dict[str, NodeKind] = {"": "member", "Remote": "remote", "Guest": "guest", "Container": "guest"}
_STATES = {
    "online": Node("", online=True),
    "OFFLINE": Node("", online=False),
    "pending": Node("", online=False, pending=True),
    "standby": Node("", online=True, standby=True),
    "standby (with active resources)": Node("", online=True, standby=True),
    "standby (on-fail)": Node("", online=True, standby=True, standby_on_fail=True),
    "OFFLINE (standby)": Node("", online=False, standby=True),
    "maintenance": Node("", online=True, maintenance=True),
    "OFFLINE (maintenance)": Node("", online=False, maintenance=True),
    "UNCLEAN (online)": Node("", online=True, unclean=True),
    "UNCLEAN (pending)": Node("", online=False, unclean=True, pending=True),
    "UNCLEAN (offline)": Node("", online=False, unclean=True),
}


def read_node_list(text: str) -> list[Node] | None:
    """A line such as `Online: [ a (1) b (2) ]`."""
    match = _LIST.fullmatch(text)
    if not match or match["label"] not in _LIST_LABELS:
        return None
    kind, online = _LIST_LABELS[match["label"]]
    return [
        Node(_bare_name(entry["name"], kind), online, kind, entry["id"])
        for entry in _LIST_ENTRY.finditer(match["entries"])
    ]


def read_node(text: str) -> Node | None:
    """A line such as `Node a (1): standby`."""
    match = _SINGLE.fullmatch(text)
    if not match or match["state"] not in _STATES:
        return None
    kind = _KINDS[match["kind"]]
    return replace(
        _STATES[match["state"]],
        name=_bare_name(match["name"], kind),
        kind=kind,
        id=match["id"],
        health=match["health"] and match["health"].lower(),
    )


def _bare_name(printed: str, kind: NodeKind) -> str:
    """A guest may be printed as `guest@host`, or before 1.1.14 as `guest:container`."""
    return re.split("[@:]", printed, maxsplit=1)[0] if kind == "guest" else printed
