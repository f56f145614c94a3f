"""The lines of a text status that speak of the cluster as a whole."""

import re
from dataclasses import replace

from fabroll.clusters.pacemaker.status import Status
from fabroll.extension import UsageError

_DC = re.compile(r"Current DC: (?:NONE|(?P<name>\S+) (?:.* )?partition (?P<quorum>with|WITHOUT) quorum)")
_COUNT = re.compile(r"(?:\d+ nodes? and )?(?P<count>\d{1,9}) [Rr]esources?(?: instances?)? configured\b")
_DISABLED_COUNT = re.compile(r"[( ](\d{1,9}) (?:resources? )?DISABLED")

# Both follow the banner "Resource management is DISABLED"; only the first means maintenance mode.
_MAINTENANCE = "The cluster will not attempt to start, stop or recover services"
_ALL_STOPPED = "The cluster will keep all resources stopped"


def read_summary_line(text: str, status: Status) -> Status | None:
    """`status` with what the line adds to it, or None for a line of another kind."""
    if match := _DC.fullmatch(text):
        if status.dc_printed:
            raise UsageError("the input holds more than one status; keep only the one to be read")
        quorum = match["quorum"] == "with" if match["name"] else None
        return replace(status, dc=match["name"], dc_printed=True, quorum=quorum)
    if match := _COUNT.match(text):
        disabled = _DISABLED_COUNT.search(text)
        return replace(status, enabled_count=int(match["count"]) - int(disabled[1] if disabled else 0))
    if text == _MAINTENANCE or "Resource management is DISABLED" in text:
        return replace(status, maintenance_mode=True)
    if text == _ALL_STOPPED:
        return replace(status, maintenance_mode=False)
    return None
