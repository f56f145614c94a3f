"""A stand-in for etcd clusters, which answers the curl and etcdctl commands of any host."""

import json
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fabroll.model.commands import Output, command_name

_PATHS = {
    "endpoint status": "maintenance/status",
    "member list": "cluster/member/list",
    "alarm list": "maintenance/alarm",
}
_ALARM_NUMBERS = {"NOSPACE": 1, "CORRUPT": 2}


@dataclass
class FakeMember:
    id: int
    name: str
    address: str
    up: bool = True
    is_learner: bool = False
    cut_off: bool = False
    applied: int = 100


@dataclass
class FakeCluster:
    id: int
    members: list
    leader: int
    version: str = "3.5.16"
    alarms: list = field(default_factory=list)
    moves_leader: bool = True

    def answer(self, member, path, target, number):
        """None where etcd gives an error. `number` writes a 64-bit number."""
        header = {"cluster_id": number(self.id), "member_id": number(member.id)}
        if path == "maintenance/status":
            leader = {} if member.cut_off else {"leader": number(self.leader)}
            indexes = {"raftIndex": number(100), "raftAppliedIndex": number(member.applied)}
            return {
                "header": header,
                "version": self.version,
                "isLearner": member.is_learner,
                **leader,
                **indexes,
            }
        if member.is_learner:
            return None
        if path == "cluster/member/list":
            return {"members": [self._listed(one, number) for one in self.members]}
        if path == "maintenance/alarm":
            kind = str if number is str else _ALARM_NUMBERS.get
            return {"alarms": [{"memberID": number(id), "alarm": kind(name)} for id, name in self.alarms]}
        if member.id != self.leader or not self.moves_leader:
            return None
        self.leader = target
        return {}

    def _listed(self, member, number):
        started = (
            {"name": member.name, "clientURLs": [f"https://{member.address}:2379"]} if member.name else {}
        )
        peer = {"peerURLs": [f"https://{member.address}:2380"], "isLearner": member.is_learner}
        return {"ID": number(member.id), **peer, **started}


@dataclass
class Network:
    clusters: list
    gateway_root: str | None = "v3"
    has_etcdctl: bool = False
    accepted_cert: str = "/pki/peer.crt"

    def answer(self, command):
        match command_name(command):
            case "connect":
                return Output(0) if self._at(command[4]) else Output(1, "", "refused")
            case "curl":
                return self._curl(command)
            case "etcdctl":
                return self._etcdctl(command[4:])
        raise AssertionError(command)

    def _curl(self, command):
        url = urlsplit(command[-1])
        _, root, path = url.path.split("/", 2)
        if not (found := self._at(url.hostname)) or self.accepted_cert not in command:
            return Output(7, "", "curl: (7) no connection")
        if root != self.gateway_root:
            return Output(0, "404 page not found\n\n404")
        cluster, member = found
        target = int(json.loads(command[command.index("--data") + 1]).get("targetID", 0))
        answer = cluster.answer(member, path, target, str)
        return Output(0, '{"error": "not now"}\n503' if answer is None else f"{json.dumps(answer)}\n200")

    def _etcdctl(self, words):
        if not self.has_etcdctl:
            return Output(127, "", "there is no etcdctl")
        found = self._at(urlsplit(words[0].partition("=")[2]).hostname)
        if not found or f"--cert={self.accepted_cert}" not in words:
            return Output(1, "", '{"level":"warn"}\nError: context deadline exceeded')
        cluster, member = found
        path = _PATHS.get(" ".join(words[-2:]))
        answer = cluster.answer(member, path, 0 if path else int(words[-1], 16), int)
        return Output(0, json.dumps([{"Status": answer}] if words[-1] == "status" else answer))

    def _at(self, address):
        members = ((cluster, member) for cluster in self.clusters for member in cluster.members)
        return next((pair for pair in members if pair[1].address == address and pair[1].up), None)
