"""The lines of a text status that record failed resource actions and unfinished fencing."""

import re

from fabroll.clusters.pacemaker.reading.spelling import failure_reason, split_operation
from fabroll.clusters.pacemaker.status import Failure, FenceAction

_TERSE = re.compile(r"(?P<key>\S+) on (?P<node>\S+) '(?P<outcome>[^']*)'(?P<fields>.*)")
_EXIT_REASON = re.compile(r"exit-?reason='(.*?)(?:',|'$|$)")

# From 2.1.2, unless --show-detail is given.
_PLAIN = re.compile(
    r"(?P<resource>\S+) (?:\S+-interval )?(?P<action>\S+) on (?P<node>\S+) "
    r"(?:returned '(?P<outcome>[^']*)'|could not be executed)(?P<rest>.*)"
)
_DETAIL = re.compile(r" \((.*)\)| because '(.*)'")

_FENCING = re.compile(r"(?P<action>\S+(?: off| on)?) of (?P<node>\S+) (?:[^:]* )?(?P<state>failed|pending)\b")
_FENCING_ACTIONS = {"turning off": "off", "turning on": "on", "unfencing": "on"}


def read_failure(text: str) -> Failure | None:
    if match := _TERSE.fullmatch(text):
        resource, action = split_operation(match["key"])
        detail = _EXIT_REASON.search(match["fields"])
        reason = failure_reason(match["outcome"], detail[1] if detail else None)
        return Failure(resource, action, match["node"], reason)
    if match := _PLAIN.fullmatch(text):
        action = "monitor" if match["action"] == "probe" else match["action"]
        detail = _DETAIL.match(match["rest"])
        outcome = match["outcome"] or "could not be executed"
        reason = failure_reason(outcome, (detail[1] or detail[2]) if detail else None)
        return Failure(match["resource"], action, match["node"], reason)
    return None


def read_fence_action(text: str) -> FenceAction | None:
    match = _FENCING.match(text)
    if not match:
        return None
    action = _FENCING_ACTIONS.get(match["action"], match["action"])
    return FenceAction(action, match["node"], "failed" if match["state"] == "failed" else "pending")
