"""The transition summary in crm_simulate's output: what the scheduler means to do."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from fabroll.model.errors import UsageError

_NODE_ACTION = re.compile(
    r"(?P<verb>Fence|Shutdown) (?:\(\w+\) )?(?P<node>\S+)(?: \(resource: \S+\))?(?: '(?P<reason>.*)')?"
)
_RESOURCE_ACTION = re.compile(
    r"(?P<verb>[A-Z][a-z-]+) (?P<resource>[^\s(]+) ?\((?P<change>[^()]*)\)(?: (?:due to )?(?P<reason>.+))?"
)
_ROLES = {"Started", "Stopped", "Promoted", "Unpromoted", "Master", "Slave", "Unknown"}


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


def read_actions(text: str) -> tuple[Action, ...]:
    """One action for each line of the transition summary."""
    lines = [" ".join(line.split()) for line in text.splitlines()]
    if "Transition Summary:" not in lines:
        raise UsageError("crm_simulate's output has no transition summary")
    following = lines[lines.index("Transition Summary:") + 1 :]
    return actions_in(line[2:] for line in takewhile(lambda line: line.startswith("* "), following))


def actions_in(lines: Iterable[str]) -> tuple[Action, ...]:
    return tuple(map(_action, lines))


def _action(line: str) -> Action:
    if match := _NODE_ACTION.fullmatch(line):
        return Action(match["verb"], None, match["node"], None, match["reason"])
    if match := _RESOURCE_ACTION.fullmatch(line):
        change, blocked, _ = match["change"].partition(" - blocked")
        source, destination = _ends(match["verb"], change)
        reason = match["reason"]
        if blocked:
            reason = f"{reason} (blocked)" if reason else "blocked"
        return Action(match["verb"], match["resource"], source, destination, reason)
    raise UsageError(f"this line of the transition summary is not understood: {line}")


def _ends(verb: str, change: str) -> tuple[str | None, str | None]:
    """The nodes in `[role] [node] [-> [role] [node]]`."""
    before, _, after = (side.split() for side in change.partition("->"))
    nodes = [word for word in before + after if word not in _ROLES]
    if not nodes:
        return None, None
    starts = verb == "Start" or before[:1] == ["Stopped"]
    stops = verb == "Stop" or after[:1] == ["Stopped"]
    return None if starts else nodes[0], None if stops else nodes[-1]
