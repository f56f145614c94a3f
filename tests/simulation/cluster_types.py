"""How the roll handles the simulated services: two small cluster types, as a caller would write them."""

import json
from dataclasses import dataclass
from typing import ClassVar

from fabroll.extension.cluster_type import ClusterType
from fabroll.extension.health import check_peers
from fabroll.hosts.host import first_answer
from fabroll.model.changes import Change
from fabroll.model.cluster import BALANCER, MEMBERSHIP, Forecast, Standing
from fabroll.model.findings import Code, Rule


class SimulatedCode(Code):
    MAJORITY_AT_STAKE = Rule("Mend the other members first.")
    POOL_AT_STAKE = Rule("Bring another server up first.")


@dataclass(frozen=True)
class QuorumLock:
    name: str
    guards: list
    hosts: list

    def read(self):
        return self._ask("lock-read") or None

    def create(self, content):
        return self._ask("lock-create", content)

    def replace(self, run_id, content):
        return self._ask("lock-replace", run_id, content) == "held"

    def remove(self, run_id):
        self._ask("lock-remove", run_id)

    def _ask(self, *words):
        return first_answer(self.hosts, lambda host: host.read(("quorum", *words)))


class QuorumType(ClusterType):
    probes: ClassVar = {"quorum": "quorum describe"}
    layer = MEMBERSHIP
    judges_readiness = counts_who_stays = True

    def __init__(self, survey, name, members, keeps_lock):
        self.name, self.members, self._keeps_lock = name, members, keeps_lock
        self._hosts = [survey.hosts[member] for member in members if member in survey.hosts]

    @classmethod
    def discover(cls, survey, found):
        descriptions = dict.fromkeys(survey.probed(host, "quorum") for host in survey.members)
        return [cls(survey, **json.loads(text)) for text in descriptions if text]

    def forecast(self, batches):
        leader = self._status()["leader"]
        return Forecast(moves={leader: [f"{self.name} leadership"]})

    def standing(self, hosts):
        status = self._status()
        unhealthy = {host: "it is out of the quorum" for host in hosts if host not in status["healthy"]}
        return Standing(unhealthy, {status["leader"]: 1})

    def may_leave(self, hosts):
        findings = check_peers(host for host in self._hosts if host.name not in hosts)
        staying = self._serving(without=hosts)
        if 2 * len(staying) <= len(self.members):
            message = f"{len(staying)} of the {len(self.members)} members of {self.name} would be left"
            findings.append(SimulatedCode.MAJORITY_AT_STAKE.finding(None, message))
        return findings

    def hand_over(self, turn):
        others = sorted(self._serving(without=turn.leaving), key=lambda host: host not in turn.done)
        if others and self._status()["leader"] == turn.host:
            turn.apply(Change(f"{others[0]} leads", self._via, ("quorum", "hand-over", others[0])))

    def drain(self, turn):
        commands = (("quorum", verb, turn.host) for verb in ("standby", "unstandby"))
        turn.apply(Change(f"{turn.host} is in standby", self._via, *commands))

    def await_ready(self, turn):
        turn.wait("it to rejoin", lambda: self.standing([turn.host]).unhealthy.get(turn.host))

    def locks(self):
        return [QuorumLock(self.name, self.members, self._hosts)] if self._keeps_lock else []

    @property
    def _via(self):
        return tuple(host.name for host in self._hosts)

    def _serving(self, without):
        status = self._status()
        return [host for host in status["healthy"] if host not in (*without, *status["standby"])]

    def _status(self):
        return json.loads(first_answer(self._hosts, lambda host: host.read(("quorum", "status"))))


class PoolType(ClusterType):
    probes: ClassVar = {"pool": "pool describe"}
    layer = BALANCER
    counts_who_stays = True

    def __init__(self, balancer, name, members):
        self.name, self.members, self._balancer = name, members, balancer

    @classmethod
    def discover(cls, survey, found):
        described = {host: survey.probed(host, "pool") for host in survey.balancers}
        return [cls(survey.hosts[host], **json.loads(text)) for host, text in described.items() if text]

    def may_leave(self, hosts):
        if any(state == "up" for host, state in self._states().items() if host not in hosts):
            return []
        return [SimulatedCode.POOL_AT_STAKE.finding(None, f"{self.name} would have no server left")]

    def drain(self, turn):
        commands = (("pool", verb, turn.host) for verb in ("drain", "enable"))
        turn.apply(Change(f"{turn.host} is drained from {self.name}", (self._balancer.name,), *commands))
        turn.wait("its connections to finish", lambda: self._why_not(turn.host, "drained"))

    def hold(self, turn):
        if self._states()[turn.host] in ("up", "down"):
            self.drain(turn)

    def settle(self, turn):
        turn.wait(f"{self.name} to use it", lambda: self._why_not(turn.host, "up"))

    def _why_not(self, host, wanted):
        state = self._states()[host]
        return None if state == wanted else f"it is {state}"

    def _states(self):
        return json.loads(self._balancer.read(("pool", "status")))
