"""One spelling for what Pacemaker's versions spell in several ways."""

import re

ROLES = ("Started", "Stopped", "Promoted", "Unpromoted")
_FORMER_ROLES = {"Master": "Promoted", "Slave": "Unpromoted"}
_OPERATION_KEY = re.compile(r"(?P<resource>.+?)_(?P<action>migrate_to|migrate_from|last_failure|[a-z-]+)_\d+")

# The word that a status shows while an action is under way, and that action.
PENDING_ACTIONS = {
    "Starting": "start",
    "Stopping": "stop",
    "Promoting": "promote",
    "Demoting": "demote",
    "Migrating": "migrate",
    "Monitoring": "monitor",
}


def role_name(printed: str) -> str:
    role = printed.capitalize()
    return _FORMER_ROLES.get(role, role)


def agent_name(printed: str) -> str:
    """Before 2.1 the class was followed by two colons, as in ocf::heartbeat:IPaddr2."""
    return printed.replace("::", ":", 1)


def failure_reason(outcome: str, detail: str | None) -> str:
    """Old versions print an absent exit reason as "none"."""
    return f"{outcome}: {detail}" if detail and detail != "none" else outcome


def split_operation(key: str) -> tuple[str, str]:
    """The resource and the action in a key such as `my_db_monitor_10000`."""
    match = _OPERATION_KEY.fullmatch(key)
    return (match["resource"], match["action"]) if match else (key, "action")
