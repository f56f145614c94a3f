"""What a member says, in the JSON of either its gateway or etcdctl.

The gateway writes 64-bit numbers as strings and etcdctl as numbers. Both leave out whatever is zero.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

_ALARM_NAMES = {1: "NOSPACE", 2: "CORRUPT"}


@dataclass(frozen=True)
class Status:
    cluster_id: int
    member_id: int
    leader_id: int  # 0 while it knows of none.
    committed: int
    applied: int
    is_learner: bool
    version: tuple[int, ...]


@dataclass(frozen=True)
class Member:
    id: int
    name: str  # Empty until it has first started.
    peer_urls: tuple[str, ...]
    client_urls: tuple[str, ...]
    is_learner: bool

    def __str__(self) -> str:
        return f"etcd member {self.name or format(self.id, 'x')}"


@dataclass(frozen=True)
class Alarm:
    member_id: int
    name: str


def parse_status(text: str) -> Status:
    """Like the others here, raises ValueError, LookupError or TypeError where the text is something else."""
    document = json.loads(text)
    status = document[0]["Status"] if isinstance(document, list) else document
    return Status(
        cluster_id=int(status["header"]["cluster_id"]),
        member_id=int(status["header"]["member_id"]),
        leader_id=int(status.get("leader", 0)),
        committed=int(status.get("raftIndex", 0)),
        applied=int(status.get("raftAppliedIndex", 0)),
        is_learner=status.get("isLearner", False),
        version=tuple(map(int, re.findall(r"\d+", status["version"])[:2])),
    )


def parse_members(text: str) -> list[Member]:
    return [_member(member) for member in json.loads(text)["members"]]


def parse_alarms(text: str) -> list[Alarm]:
    document = json.loads(text)
    if not isinstance(document, dict) or "error" in document:
        raise ValueError(text)
    return [
        Alarm(int(alarm.get("memberID", 0)), str(_ALARM_NAMES.get(alarm["alarm"], alarm["alarm"])))
        for alarm in document.get("alarms", ())
    ]


def _member(member: dict[str, Any]) -> Member:
    return Member(
        id=int(member["ID"]),
        name=member.get("name", ""),
        peer_urls=tuple(member["peerURLs"]),
        client_urls=tuple(member.get("clientURLs", ())),
        is_learner=member.get("isLearner", False),
    )
