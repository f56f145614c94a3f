"""HAProxy's view of its servers, from `show stat` and `show servers state`."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass

from fabroll.clusters.haproxy.config import Endpoint, parse_endpoint

SHOW_SERVERS = "show stat -1 4 -1;show servers state"

# The states that `set server` gives.
READY, DRAIN, MAINT = "ready", "drain", "maint"
_FORCED_MAINT, _FORCED_DRAIN = 0x01, 0x08

_PASSED = ("L4OK", "L6OK", "L7OK", "L7OKC", "PROCOK")
_UNDECIDED = ("", "INI", "UNK")


@dataclass(frozen=True)
class Server:
    backend: str
    name: str
    endpoint: Endpoint
    state: str  # What was set on this very server. `status` also shows its health and what it inherits.
    status: str  # Such as "UP", "UP 1/3", "DOWN", "MAINT (via a/b)" or "no check".
    last_check: str  # Empty if it has no check of its own, and during maintenance.
    checked_elsewhere: bool  # On another port or address, or by an agent.
    weight: int
    backup: bool
    tracks: str
    connections: int

    @property
    def path(self) -> str:
        return f"{self.backend}/{self.name}"

    @property
    def down(self) -> bool:
        return self.status.startswith("DOWN")

    @property
    def up(self) -> bool:
        return self.status.startswith(("UP", "no check"))

    @property
    def failing(self) -> bool:
        """HAProxy goes on calling a dead server UP until several checks have failed."""
        return self.down or self.last_check not in (*_PASSED, *_UNDECIDED)

    @property
    def live(self) -> bool:
        """Whether it can take new clients."""
        return self.up and self.weight > 0 and not self.failing

    @property
    def on_probation(self) -> bool:
        """After maintenance or a reload, a server is UP before it has passed any check."""
        return bool(re.search(r"\d/\d+$", self.status)) and not self.status.startswith("MAINT")

    @property
    def vouched_for(self) -> bool:
        return self.status == "UP" and self.last_check != "INI"

    @property
    def connecting_is_proof(self) -> bool:
        """Whether HAProxy asks no more of it than that its port accepts a connection."""
        shallow = self.last_check in ("", "L4OK") and not self.status.startswith("MAINT")
        return shallow and not self.checked_elsewhere

    def __str__(self) -> str:
        check = f" ({self.last_check})" if self.last_check and self.failing else ""
        return f"{self.path} is {self.status}{check}{'' if self.weight else ' with weight 0'}"


def parse_servers(text: str, configured: Mapping[str, Endpoint]) -> list[Server] | None:
    """None if this is no table of servers. Before 1.7 only the configuration has their addresses."""
    lines = text.splitlines()
    if not lines or not lines[0].startswith("# pxname,svname,"):
        return None
    columns = lines[0].removeprefix("# ").split(",")
    rows = (row for row in csv.reader(lines[1:]) if len(row) >= len(columns) - 1)
    states = _parse_states(lines)
    return [_server(dict(zip(columns, row, strict=False)), states, configured) for row in rows]


def _parse_states(lines: list[str]) -> dict[str, dict[str, str]]:
    columns: list[str] = []
    states = {}
    for words in map(str.split, lines):
        if words[:2] == ["#", "be_id"]:
            columns = words[1:]
        elif columns and len(words) == len(columns):
            row = dict(zip(columns, words, strict=True))
            states[f"{row['be_name']}/{row['srv_name']}"] = row
    return states


def _server(
    stat: Mapping[str, str], states: Mapping[str, Mapping[str, str]], configured: Mapping[str, Endpoint]
) -> Server:
    path = f"{stat['pxname']}/{stat['svname']}"
    state = states.get(path, {})
    endpoint = parse_endpoint(stat.get("addr", ""))
    if not endpoint.host:
        endpoint = configured.get(path, endpoint)
    return Server(
        backend=stat["pxname"],
        name=stat["svname"],
        endpoint=endpoint,
        state=_state_by_flags(int(state["srv_admin_state"])) if state else _state_by_status(stat),
        status=stat["status"],
        last_check=stat["check_status"].removeprefix("* "),  # The star marks a check under way.
        checked_elsewhere=bool(stat.get("agent_status"))
        or state.get("srv_check_port", "0") not in ("0", str(endpoint.port))
        or state.get("srv_check_addr", "-") not in ("-", endpoint.host),
        weight=int(stat["weight"] or 0),
        backup=stat["bck"] == "1",
        tracks=stat["tracked"],
        connections=int(stat["scur"] or 0) + int(stat["qcur"] or 0),
    )


def _state_by_flags(flags: int) -> str:
    if flags & _FORCED_MAINT:
        return MAINT
    return DRAIN if flags & _FORCED_DRAIN else READY


def _state_by_status(stat: Mapping[str, str]) -> str:
    """For 1.5, which has no `show servers state`, and also says DRAIN of a server with no weight."""
    if stat["status"].startswith("MAINT"):
        return MAINT
    return DRAIN if stat["status"].startswith("DRAIN") and stat["weight"] != "0" else READY
