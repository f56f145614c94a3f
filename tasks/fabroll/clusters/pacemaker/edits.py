"""What fabroll writes in the CIB. Each edit has its own ids, so that undoing it touches nobody else's."""

import re
import shlex
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement, tostring

from defusedxml import ElementTree

from fabroll.clusters.pacemaker.cib import EXPECTED_STOPS, Cib, LastingStandby
from fabroll.clusters.pacemaker.client import Client
from fabroll.clusters.pacemaker.status import Node
from fabroll.extension import Change, Command, Host, HostError, Output, script

STEER = "steer"

_LOCK_ID = "fabroll-lock"
_LOCK_PATH = f"/cib/configuration/resources/template[@id='{_LOCK_ID}']"
# Pacemaker 2.1.5 cuts a value short at some characters beyond ASCII, so those are percent-encoded.
_KEPT_AS_IS = string.punctuation.replace("%", " ")

# The tools write "on", so an operator who asks for a standby while ours is in force makes it theirs.
_OUR_ON = "yes"

# With a section that is always there, so that no match is not a failure like any other.
_RESET_STANDBY = """\
found=$(cibadmin --query --xpath "$1 | /cib/configuration/constraints") || exit
case $found in *'name="standby"'*) cibadmin --modify --xml-text "$2" || exit ;; esac
shift 2
"$@"
"""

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


def standby(cib: Cib, node: Node, via: Sequence[str], stops: Sequence[str] = ()) -> Change:
    """As the node's only standby attribute, in its first set, where pcs, crmsh and crm_standby lift it."""
    found, own = (
        cib.standby.get(node.name, LastingStandby()),
        f"fabroll-standby-{_label(node.id or node.name)}",
    )
    nodes = Element("nodes")
    entry = SubElement(nodes, "node", id=node.id or node.name, uname=node.name)
    attributes = SubElement(entry, "instance_attributes", id=found.set_id or own)
    if attributes.get("id") == own:
        attributes.set("score", "INFINITY")
    if not found.is_on or found.value == _OUR_ON:  # Otherwise it is the operator's standby.
        SubElement(attributes, "nvpair", id=found.id or f"{own}-value", name="standby", value=_OUR_ON)
    if stops:
        SubElement(attributes, "nvpair", id=f"{own}-stops", name=EXPECTED_STOPS, value=" ".join(stops))
    summary, command, undo = f"{node.name} is in standby", _merge(nodes, "nodes"), _delete_standby(own)
    if found.id is None or found.id.startswith(own) or found.is_on:
        return Change(summary, tuple(via), command, undo)
    # `crm node online` leaves standby=off behind, and that is put back.
    if_ours = f"//nodes//nvpair[@id='{found.id}'][@value='{_OUR_ON}']"
    undo = script("standby-end", _RESET_STANDBY, if_ours, _set_value(found.id, found.value)[-1], *undo)
    by_hand = shlex.join(("crm_standby", "--node", node.name, "--update", found.value))
    return Change(summary, tuple(via), command, undo, by_hand)


def _delete_standby(own: str) -> Command:
    """Our set stays if pcs or crm_attribute has added an attribute to it. Older runs named ours `-on`."""
    ours = (
        f"@id='{own}-value' and (@value='{_OUR_ON}' or @value='off') or @id='{own}-on' or @id='{own}-stops'"
    )
    only_ours = f"@id='{own}' and not(nvpair[not({ours})])"
    sets = "//nodes/node/instance_attributes"
    return _delete_all(f"{sets}[{only_ours}] | {sets}[not({only_ours})]/nvpair[{ours}]")


def take_off(
    cib: Cib, node: Node, via: Sequence[str], clone: str | None, stops: Sequence[str] = ()
) -> Change:
    """Take one clone off the node, by a ban, or else everything, by standby."""
    return bans("restart", node, [Ban(clone, node.name)], via) if clone else standby(cib, node, via, stops)


def is_clone_taken_off(cib: Cib, node: Node) -> bool:
    return any(it.startswith(_ban_prefix("restart", node)) for it in cib.constraint_ids)


def keep_standby_until_reboot(node: Node, via: Sequence[str]) -> Change:
    """The reboot takes away the operator's own transient standby; undoing this gives it back."""
    undo = script("standby-until-reboot", _STANDBY_UNTIL_REBOOT, node.name, _label(node.id or node.name))
    return Change(f"{node.name} is owed the transient standby that it had", tuple(via), ("true",), undo)


def bans(purpose: str, node: Node, wanted: Iterable[Ban], via: Sequence[str]) -> Change:
    """All in one update. Never a positive score, which would overrule the agent on who may be promoted."""
    prefix = _ban_prefix(purpose, node)
    constraints, summaries = Element("constraints"), []
    for ban in wanted:
        ban_id = f"{prefix}{_label(ban.resource)}-on-{_label(ban.node)}"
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
        set_id = f"fabroll-stop-{_label(primitive)}"
        element = SubElement(group, "primitive", id=primitive)
        attributes = SubElement(element, "meta_attributes", id=set_id, score="INFINITY")
        SubElement(attributes, "nvpair", id=f"{set_id}-role", name="target-role", value="Stopped")
    return _merge(group[0] if name in primitives else group, "resources")


def set_score(score_id: str, value: int) -> Command:
    return _set_value(score_id, str(value))


def _set_value(pair_id: str, value: str) -> Command:
    xml = tostring(Element("nvpair", id=pair_id, value=value), encoding="unicode")
    return ("cibadmin", "--modify", "--xml-text", xml)


def _ban_prefix(purpose: str, node: Node) -> str:
    return f"fabroll-{purpose}-{_label(node.id or node.name)}-ban-"


def _label(text: str) -> str:
    """Text that is safe in an XML id and inside an XPath string."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", text)


def _xpath_string(text: str) -> str:
    """XPath has no escapes, so text with an apostrophe is joined from pieces."""
    pieces = [f"'{piece}'" for piece in text.split("'")]
    return "concat({})".format(""","'",""".join(pieces)) if pieces[1:] else pieces[0]


def _merge(element: Element, scope: str) -> Command:
    return ("cibadmin", "--modify", "--scope", scope, "--xml-text", tostring(element, encoding="unicode"))


def _delete_all(xpath: str) -> Command:
    return ("cibadmin", "--delete-all", "--force", "--xpath", xpath)


RELEASE = _delete_all("//resources//meta_attributes[starts-with(@id,'fabroll-stop-')]")


@dataclass(frozen=True)
class CibLock:
    """A resource template that nothing uses, which cibadmin creates and swaps atomically.

    It is no cluster property, since a change to one makes the DC wait a second before it schedules anything.
    cibadmin's exit statuses differ by version and collide, so a failure is settled by reading back.
    """

    name: str
    client: Client

    @property
    def guards(self) -> Sequence[str]:
        return tuple(self.client.hosts)

    def read(self) -> str | None:
        return self.client.ask(_read_lock)

    def create(self, content: str) -> str:
        def create_on(host: Host) -> str:
            xml = _lock_xml(content)
            output = host.change(("cibadmin", "--create", "--scope", "resources", "--xml-text", xml))
            if (held := _read_lock(host)) is None:
                raise _lock_error(host, output)
            return held

        return self.client.ask(create_on)

    def replace(self, run_id: str, content: str) -> bool:
        return self.client.ask(lambda host: _change_if_held(host, run_id, _lock_xml(content)))

    def remove(self, run_id: str) -> None:
        self.client.ask(lambda host: _change_if_held(host, run_id, None))


def _lock_xml(content: str) -> str:
    agent = {"class": "ocf", "provider": "pacemaker", "type": "Dummy"}
    lock = Element("template", agent, id=_LOCK_ID, description=quote(content, safe=_KEPT_AS_IS))
    return tostring(lock, encoding="unicode")


def _change_if_held(host: Host, run_id: str, xml: str | None) -> bool:
    """None deletes the lock. A deletion is read back however it ends."""
    start = _xpath_string(quote(run_id, safe=_KEPT_AS_IS))
    ours = ("--xpath", f"{_LOCK_PATH}[starts-with(@description,{start})]")
    arguments = ("--replace", *ours, "--xml-text", xml) if xml else ("--delete", *ours)
    output = host.change(("cibadmin", *arguments))
    if not (xml and output.ok) and (_read_lock(host) or "").startswith(run_id):
        raise _lock_error(host, output)
    return output.ok


def _read_lock(host: Host) -> str | None:
    # With a section that is always there, so that "no lock" is not a failure like any other.
    query = ("cibadmin", "--query", "--xpath", f"{_LOCK_PATH} | /cib/configuration/crm_config")
    try:
        lock = ElementTree.fromstring(host.read(query)).find("template")
    except ElementTree.ParseError as error:
        raise HostError(host.name, f"cibadmin printed no XML: {error}") from None
    return None if lock is None else unquote(lock.get("description", ""))


def _lock_error(host: Host, output: Output) -> HostError:
    return HostError(host.name, f"cannot write the lock in the CIB: {output.complaint}")
