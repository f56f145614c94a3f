"""What the lock keeps of each change on a balancer, so that another machine can make its undo again."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from fabroll.clusters.haproxy.servers import DRAIN, MAINT, READY, Out, Server, State

# HAProxy is lax about servers' names, and a semicolon in one would start another command.
SAFE_PATH = r"\A[0-9A-Za-z_.:-]+/[0-9A-Za-z_.:-]+\Z"

_Path = Annotated[str, msgspec.Meta(pattern=SAFE_PATH)]


class Record(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="kind"):
    balancer: tuple[str, ...]  # Its machine id, its own name and its default address.
    socket: str
    servers: Annotated[tuple[_Path, ...], msgspec.Meta(min_length=1)]

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


class SwitchRecord(Record, frozen=True, tag="haproxy-switch"):
    was: tuple[State, ...]
    to: Out
    back_to: State
    failing: dict[_Path, bool] = {}  # Before the turn, as far as that is known.
    most_downs: dict[_Path, Annotated[int, msgspec.Meta(ge=0)]] = {}  # With more, a maint is someone else's.

    def explains(self, server: Server) -> bool:
        """Whether its state may still be this switch's doing. The undo judges alike."""
        most = self.most_downs.get(server.path)
        return server.state == self.to and (most is None or (server.downs <= most and not server.is_spare))


class WatchRecord(Record, frozen=True, tag="haproxy-state-file"):
    file: str
    checksum: Annotated[str, msgspec.Meta(pattern=r"\A[0-9 ]*\Z")]


def parse_record(data: Mapping[str, Any]) -> SwitchRecord | WatchRecord | None:
    try:
        record: SwitchRecord | WatchRecord = msgspec.convert(data, SwitchRecord | WatchRecord)
    except msgspec.ValidationError:
        return None
    return record


def from_first_format(data: Mapping[str, Any], balancer: tuple[str, ...] = ()) -> Mapping[str, Any]:
    """Such a lock has only the undo, whose arguments say enough."""
    match data:
        case {
            "kind": "format-1",
            "undo": [_, _, _, "fabroll-haproxy-switch", socket, to, back_to, *servers],
        }:
            was = (READY, DRAIN) if to == MAINT else (READY,)
            return SwitchRecord(balancer, socket, tuple(servers), was, to, back_to).as_data()
    return data
