"""The transition summary in crm_simulate's output: what the scheduler means to do."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from fabroll.clusters.pacemaker.reading.paste import Line
from fabroll.clusters.pacemaker.reading.spelling import ROLES
from fabroll.clusters.pacemaker.reading.xml_status import required
from fabroll.extension import UsageError

_NODE_ACTION = re.compile(
    r"(?P<verb>Fence|Shutdown) (?:\(\w+\) )?(?P<node>\S+)(?: \(resource: \S+\))?(?: '(?P<reason>.*)')?"
)
_RESOURCE_ACTION = re.compile(
    r"(?P<verb>[A-Z][a-z-]+) (?P<resource>[^\s(]+) ?\((?P<change>[^()]*)\)(?: (?:due to )?(?P<reason>.+))?"
)
_ROLES = {*ROLES, "Master", "Slave", "Unknown"}


@dataclass(frozen=True)
class Action:
    """An action in place, such as Restart or Promote, has one node as source and destination."""

    action: str  # The verb as printed: Start, Stop, Move, Promote, Fence and so on.
    resource: str | None  # With any instance number. None for Fence and Shutdown, which act on `source`.
    source: str | None  # None where it was not running.
    destination: str | None  # None where it will not be running.
    reason: str | None = None

    @property
    def blocked(self) -> bool:
        """Whether the scheduler wants this but cannot do it."""
        return (self.reason or "").endswith(("blocked", "(blocked)"))

    def to_json(self) -> dict[str, object]:
        return {
            "action": self.action,
            "resource": self.resource,
            "from": self.source,
            "to": self.destination,
            "reason": self.reason,
            "blocked": self.blocked,
        }


def action_in_line(line: Line) -> Action:
    if match := _NODE_ACTION.fullmatch(line.text):
        return Action(match["verb"], None, match["node"], None, match["reason"])
    if match := _RESOURCE_ACTION.fullmatch(line.text):
        change, blocked, _ = match["change"].partition(" - blocked")
        before, _, after = (side.split() for side in change.partition("->"))
        ends = _ends(match["verb"], before, after)
        return Action(match["verb"], match["resource"], *ends, _reason(match["reason"], bool(blocked)))
    raise UsageError(f"this line of the transition summary is not understood: {line.excerpt}")


def action_in_element(element: Element) -> Action:
    if element.tag == "node_action":
        verb, node = (required(element, name).partition(" ")[0] for name in ("task", "node"))
        return Action(verb, None, node, None, element.get("reason"))
    verb = required(element, "action").capitalize()
    before = [element.attrib[name] for name in ("role", "source", "node") if name in element.attrib]
    after = [element.attrib[name] for name in ("next-role", "dest") if name in element.attrib]
    reason = _reason(element.get("reason"), element.get("blocked") == "true")
    return Action(verb, required(element, "resource"), *_ends(verb, before, after), reason)


def _reason(printed: str | None, blocked: bool) -> str | None:
    """In the words of newer text output, which has no other mark for a blocked action."""
    if not blocked:
        return printed
    return f"{printed} (blocked)" if printed else "blocked"


def _ends(verb: str, before: list[str], after: list[str]) -> tuple[str | None, str | None]:
    """The source and destination in `[role] [node] [-> [role] [node]]`."""
    nodes = [word for word in before + after if word not in _ROLES]
    starts = verb == "Start" or before[:1] == ["Stopped"]
    stops = verb == "Stop" or after[:1] == ["Stopped"]
    return nodes[0] if nodes and not starts else None, nodes[-1] if nodes and not stops else None
