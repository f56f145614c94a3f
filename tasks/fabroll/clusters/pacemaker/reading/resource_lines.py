"""The lines of a text status that name resources, each read without regard to its neighbours."""

import re
from dataclasses import dataclass

from fabroll.clusters.pacemaker.reading.spelling import PENDING_ACTIONS, ROLES, agent_name, role_name
from fabroll.clusters.pacemaker.status import Parent, Resource

_NOTES = r"(?P<notes>\(.*\))"
_GROUP = re.compile(rf"Resource Group: (?P<id>\S+?)(?: {_NOTES})?:?")
_CLONE = re.compile(
    rf"(?P<kind>Clone|Master/Slave) Set: (?P<id>\S+)(?: \[(?P<child>[^\s\]]+)\])?(?: {_NOTES})?:?"
)
_BUNDLE = re.compile(
    rf"(?:Container bundle|(?i:docker|podman|rkt) container)(?: set)?: (?P<id>\S+) \[\S*\](?: {_NOTES})?:?"
)
_INSTANCES = re.compile(rf"(?P<label>[A-Za-z]+)(?: {_NOTES})?: \[(?P<nodes>[^\[\]]*)\]")
_INSTANCE_ROLES = {"Masters": "Promoted", "Slaves": "Unpromoted"}

# A bundle's replica has its address between its id and its agent.
_PRIMITIVE = re.compile(r"(?P<id>[^\s(]+)(?: \([^\s()]+\))? ?\((?P<agent>[^\s()]+)\): ?(?P<state>.+)")
_STATE = re.compile(
    r"(?:\((?P<target>target-role:\w+)\) )?(?P<words>[^()\[\]]+)"
    rf"{_NOTES}? ?(?:\[(?P<nodes>[^\[\]]*)\])?"
)
_TALLY = re.compile(r"(?P<active>\d+)(?:/\d+)? \((?P<agent>[^\s()]+)\): Active(?: (?P<node>\S+))?")

_NOTE = re.compile(r"\(([^()]*)\)")
_DISABLED = {"disabled", "target-role:stopped"}
_KEPT_UNPROMOTED = {"target-role", "target-role:slave", "target-role:unpromoted"}
_UNMANAGED = {"unmanaged", "maintenance", "blocked"}
_PENDING_NOTES = {word.lower(): action for word, action in PENDING_ACTIONS.items()}


@dataclass(frozen=True)
class Collective:
    """The heading of a group, clone or bundle."""

    parent: Parent
    flags: frozenset[str]
    child: str | None = None  # The primitive or group that a clone copies.


def read_collective(text: str) -> Collective | None:
    if match := _GROUP.fullmatch(text):
        return Collective(Parent(match["id"], "group"), _flags(match["notes"]))
    if match := _BUNDLE.fullmatch(text):
        return Collective(Parent(match["id"], "bundle"), _flags(match["notes"]))
    if match := _CLONE.fullmatch(text):
        flags = _flags(match["notes"])
        promotable = match["kind"] == "Master/Slave" or "promotable" in flags
        return Collective(Parent(match["id"].rstrip(":"), "clone", promotable), flags, match["child"])
    return None


def read_instances(text: str, clone: Collective) -> list[Resource] | None:
    """A clone's line such as `Promoted: [ a b ]`. A stopped instance is on none of the nodes listed."""
    match = _INSTANCES.fullmatch(text)
    if not match:
        return None
    role = _INSTANCE_ROLES.get(match["label"], match["label"])
    if role not in ROLES:
        return None
    notes = _flags(match["notes"])
    if role == "Stopped":
        return [stopped_instance(clone, notes)] * len(match["nodes"].split())
    # An unmanaged instance is never folded into such a list, whatever the heading says.
    flags = notes | (clone.flags & _DISABLED)
    name = clone.child or clone.parent.id
    return [_flagged(name, role, (node,), (clone.parent,), flags) for node in match["nodes"].split()]


def stopped_instance(clone: Collective, notes: frozenset[str] = frozenset()) -> Resource:
    return _flagged(clone.child or clone.parent.id, "Stopped", (), (clone.parent,), clone.flags | notes)


def read_primitive(text: str, parents: tuple[Parent, ...], under_node: str | None) -> Resource | None:
    """A line such as `db (ocf:heartbeat:pgsql): FAILED Promoted a (blocked)`."""
    if tally := _TALLY.fullmatch(text):
        return _from_tally(tally, parents, under_node)
    line = _PRIMITIVE.fullmatch(text)
    state = line and _STATE.fullmatch(line["state"])
    if not line or not state:
        return None
    words = state["words"].split()
    orphaned, failed = _take(words, "ORPHANED", "REMOVED"), _take(words, "FAILED")
    role = _take(words, *ROLES, "Master", "Slave", *PENDING_ACTIONS)
    if len(words) > 1 or not (role or failed):
        return None
    nodes = tuple(words or (state["nodes"] or under_node or "").split())
    role = role_name(role or _role_of_failed(nodes, parents))
    is_replica = any(parent.kind == "bundle" for parent in parents)  # It shows its container's node, if any.
    if not (nodes or failed or is_replica or role == "Stopped"):
        return None  # Cut short, or wrapped before the node's name.
    flags = _flags(state["notes"]) | _flags(f"({state['target'] or ''})")
    return _flagged(
        line["id"],
        role,
        () if role == "Stopped" else nodes,
        parents,
        flags,
        agent=agent_name(line["agent"]),
        failed=bool(failed),
        orphaned=bool(orphaned),
    )


def _from_tally(tally: re.Match[str], parents: tuple[Parent, ...], under_node: str | None) -> Resource:
    """`--brief` counts resources by agent and gives no ids, so the agent's type stands in."""
    agent = agent_name(tally["agent"])
    node = (tally["node"] or under_node) if tally["active"] != "0" else None
    role, nodes = ("Started", (node,)) if node else ("Stopped", ())
    return Resource(agent.rpartition(":")[2], role, nodes, agent, parents)


def _take(words: list[str], *expected: str) -> str | None:
    return words.pop(0) if words and words[0] in expected else None


def _role_of_failed(nodes: tuple[str, ...], parents: tuple[Parent, ...]) -> str:
    """FAILED is printed in place of every role but Promoted."""
    if not nodes:
        return "Stopped"
    return "Unpromoted" if any(parent.promotable for parent in parents) else "Started"


def _flags(notes: str | None) -> frozenset[str]:
    """What stands in parentheses. That includes descriptions, so unknown words mean nothing."""
    return frozenset(flag.strip().lower() for note in _NOTE.findall(notes or "") for flag in note.split(","))


def _flagged(
    name: str,
    role: str,
    nodes: tuple[str, ...],
    parents: tuple[Parent, ...],
    flags: frozenset[str],
    *,
    agent: str | None = None,
    failed: bool = False,
    orphaned: bool = False,
) -> Resource:
    noted = next((action for note, action in _PENDING_NOTES.items() if note in flags), None)
    return Resource(
        name,
        role,
        nodes,
        agent,
        parents,
        pending=PENDING_ACTIONS.get(role, noted),
        managed=flags.isdisjoint(_UNMANAGED),
        failed=failed,
        blocked="blocked" in flags,
        orphaned=orphaned,
        disabled=not flags.isdisjoint(_DISABLED),
        kept_unpromoted=not flags.isdisjoint(_KEPT_UNPROMOTED),
    )
