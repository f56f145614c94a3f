"""A stand-in for etcd clusters, which answers the curl and etcdctl commands of any host."""

import json
import re
from base64 import b64decode, b64encode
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
    stale_keys: object = None  # What its serializable reads see, if it is behind.


@dataclass
class Keys:
    revision: int = 1
    values: dict = field(default_factory=dict)  # Key to value and the revision that set it.

    def write(self, key, value):
        self.revision += 1
        self.values.pop(key, None)
        if value is not None:
            self.values[key] = (value, self.revision)


class RefusalError(Exception):
    """What etcd says instead of an answer."""


@dataclass
class FakeCluster:
    id: int
    members: list
    leader: int
    version: str = "3.5.16"
    alarms: list = field(default_factory=list)
    moves_leader: bool = True
    keys: Keys = field(default_factory=Keys)
    denies: tuple = ()  # Of "get" and "swap".
    before_swap: object = None

    @property
    def lock(self):
        return self.keys.values.get("/fabroll/lock", (None, 0))[0]

    def get(self, member, key, serializable, number):
        self._admit(member, "get", needs_quorum=not serializable)
        keys = (serializable and member.stale_keys) or self.keys
        answer = {"header": {"cluster_id": number(self.id), "revision": number(keys.revision)}}
        if key in keys.values:
            value, revision = keys.values[key]
            answer["kvs"] = [{"mod_revision": number(revision), "value": b64encode(value.encode()).decode()}]
        return answer

    def swap(self, member, key, revision, value):
        self._admit(member, "swap", needs_quorum=True)
        if self.before_swap:
            self.before_swap()
        if self.keys.values.get(key, (None, 0))[1] != revision:
            return {"header": {}}
        self.keys.write(key, value)
        return {"header": {}, "succeeded": True}

    def _admit(self, member, action, needs_quorum):
        voters = [one for one in self.members if not one.is_learner]
        together = [one for one in voters if one.up and not one.cut_off]
        if action in self.denies:
            raise RefusalError("etcdserver: permission denied")
        if needs_quorum and (member not in together or len(together) <= len(voters) // 2):
            raise RefusalError("etcdserver: request timed out")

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
                try:
                    return self._curl(command)
                except RefusalError as refusal:
                    return Output(0, f'{{"error": "{refusal}"}}\n503')
            case "etcdctl":
                try:
                    return self._etcdctl(command[5:], command[4])
                except RefusalError as refusal:
                    return Output(1, "", f"Error: {refusal}")
        if command_name(command) == "resolve":
            return Output(2)
        raise AssertionError(command)

    def _curl(self, command):
        url = urlsplit(command[-1])
        _, root, path = url.path.split("/", 2)
        if not (found := self._at(url.hostname)) or self.accepted_cert not in command:
            return Output(7, "", "curl: (7) no connection")
        if root != self.gateway_root:
            return Output(0, "404 page not found\n\n404")
        cluster, member = found
        body = json.loads(command[command.index("--data") + 1])
        if path == "kv/range":
            answer = cluster.get(member, b64decode(body["key"]).decode(), body["serializable"], str)
        elif path == "kv/txn":
            (compare,), (action,) = body["compare"], body["success"]
            value = b64decode(action["request_put"]["value"]).decode() if "request_put" in action else None
            answer = cluster.swap(
                member, b64decode(compare["key"]).decode(), int(compare["mod_revision"]), value
            )
        else:
            answer = cluster.answer(member, path, int(body.get("targetID", 0)), str)
        return Output(0, '{"error": "not now"}\n503' if answer is None else f"{json.dumps(answer)}\n200")

    def _etcdctl(self, words, typed):
        if not self.has_etcdctl:
            return Output(127, "", "there is no etcdctl")
        found = self._at(urlsplit(words[0].partition("=")[2]).hostname)
        if not found or f"--cert={self.accepted_cert}" not in words:
            return Output(1, "", '{"level":"warn"}\nError: context deadline exceeded')
        cluster, member = found
        if words[-3] == "get":
            return Output(0, json.dumps(cluster.get(member, words[-2], words[-1] == "--consistency=s", int)))
        if words[-1] == "txn":
            pattern = r'mod\("(.+)"\) = "(\d+)"\n\n(?:del \1|put \1 (".*"))\n\n\n'
            key, revision, value = re.fullmatch(pattern, typed).groups()
            return Output(
                0, json.dumps(cluster.swap(member, key, int(revision), value and json.loads(value)))
            )
        path = _PATHS.get(" ".join(words[-2:]))
        answer = cluster.answer(member, path, 0 if path else int(words[-1], 16), int)
        return Output(0, json.dumps([{"Status": answer}] if words[-1] == "status" else answer))

    def _at(self, address):
        members = ((cluster, member) for cluster in self.clusters for member in cluster.members)
        return next((pair for pair in members if pair[1].address == address and pair[1].up), None)
