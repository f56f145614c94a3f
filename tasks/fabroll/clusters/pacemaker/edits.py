"""Our changes to the CIB. Each has ids of its own, so that undoing it can touch nobody else's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from fabroll.clusters.pacemaker.status import Node
from fabroll.extension import Change, Command, script

# Kept beside our standby, so that every thread of a batch, and a resumed run, knows it.
EXPECTED_STOPS = "fabroll-expected-stops"
STEER = "steer"

# The attribute daemon writes to the CIB in its own time.
_STANDBY_UNTIL_REBOOT = """\
crm_attribute --node "$1" --name standby --update on --lifetime reboot || exit
for try in $(seq 100); do
  cibadmin --query --xpath "//node_state[@id='$2']//nvpair[@name='standby']" >/dev/null 2>&1 && exit
  sleep 0.1
done
exit 1"""


@dataclass(frozen=True)
class Ban:
    resource: str
    node: str
    role: str | None = None  # None keeps it off the node altogether.


def label(text: str) -> str:
    """Text that is safe in an XML id and inside an XPath string."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", text)


def standby(node: Node, via: Sequence[str], stops: Sequence[str] = ()) -> Change:
    """In a set of its own that outranks the others, so an operator's own setting is there afterwards."""
    set_id = f"fabroll-standby-{label(node.id or node.name)}"
    nodes = Element("nodes")
    entry = SubElement(nodes, "node", id=node.id or node.name, uname=node.name)
    attributes = SubElement(entry, "instance_attributes", id=set_id, score="INFINITY")
    SubElement(attributes, "nvpair", id=f"{set_id}-on", name="standby", value="on")
    if stops:
        SubElement(attributes, "nvpair", id=f"{set_id}-stops", name=EXPECTED_STOPS, value=" ".join(stops))
    # pcs and crm_attribute add a node's new attributes to its first set, which may be ours. Then it stays.
    our_set, ours = (
        f"//nodes/node/instance_attributes[@id='{set_id}']",
        f"@name='standby' or @name='{EXPECTED_STOPS}'",
    )
    shared = f"nvpair[not({ours})]"
    undo = _delete_all(f"{our_set}[not({shared})] | {our_set}[{shared}]/nvpair[{ours}]")
    return Change(f"{node.name} is in standby", tuple(via), _merge(nodes, "nodes"), undo)


def keep_standby_until_reboot(node: Node, via: Sequence[str]) -> Change:
    """The reboot takes away the operator's own transient standby; undoing this gives it back."""
    undo = script("standby-until-reboot", _STANDBY_UNTIL_REBOOT, node.name, label(node.id or node.name))
    return Change(f"{node.name} is owed the transient standby that it had", tuple(via), ("true",), undo)


def bans(purpose: str, node: Node, wanted: Iterable[Ban], via: Sequence[str]) -> Change:
    """All in one update. Never a positive score, which would overrule the agent on who may be promoted."""
    prefix = f"fabroll-{purpose}-{label(node.id or node.name)}-ban-"
    constraints, summaries = Element("constraints"), []
    for ban in wanted:
        ban_id = f"{prefix}{label(ban.resource)}-on-{label(ban.node)}"
        element = SubElement(constraints, "rsc_location", id=ban_id, rsc=ban.resource, node=ban.node)
        element.attrib |= {"score": "-INFINITY"} | ({"role": ban.role} if ban.role else {})
        summaries.append(f"{ban.resource} is banned from {'leading on ' if ban.role else ''}{ban.node}")
    undo = _delete_all(f"//constraints/rsc_location[starts-with(@id,'{prefix}')]")
    return Change(", ".join(summaries), tuple(via), _merge(constraints, "constraints"), undo)


def is_steering(change: Change) -> bool:
    return f'id="fabroll-{STEER}-' in change.command[-1]


def stop(name: str, primitives: Sequence[str]) -> Command:
    """A primitive, or each member of a group, since its own target role would win. `RELEASE` undoes it."""
    group = Element("group", id=name)
    for primitive in primitives:
        set_id = f"fabroll-stop-{label(primitive)}"
        element = SubElement(group, "primitive", id=primitive)
        attributes = SubElement(element, "meta_attributes", id=set_id, score="INFINITY")
        SubElement(attributes, "nvpair", id=f"{set_id}-role", name="target-role", value="Stopped")
    return _merge(group[0] if name in primitives else group, "resources")


def _merge(element: Element, scope: str) -> Command:
    return ("cibadmin", "--modify", "--scope", scope, "--xml-text", tostring(element, encoding="unicode"))


def _delete_all(xpath: str) -> Command:
    return ("cibadmin", "--delete-all", "--force", "--xpath", xpath)


RELEASE = _delete_all("//resources//meta_attributes[starts-with(@id,'fabroll-stop-')]")
