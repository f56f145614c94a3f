"""One etcd cluster that has a member on a host to be restarted."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar

from fabroll.clusters.etcd.answers import Member
from fabroll.clusters.etcd.codes import EtcdCode
from fabroll.clusters.etcd.involved import find_involved
from fabroll.clusters.etcd.leadership import hand_over
from fabroll.clusters.etcd.membership import Membership
from fabroll.clusters.etcd.probe import ETCD_PROBE
from fabroll.clusters.etcd.quorum import NO_LEADER, Health, judge, why_undependable
from fabroll.clusters.etcd.unreadable import UnreadableEtcd
from fabroll.extension import (
    MEMBERSHIP,
    Cluster,
    ClusterType,
    Failed,
    Finding,
    Forecast,
    HostError,
    Look,
    Roster,
    Standing,
    Survey,
    Turn,
    check_peers,
    each,
)


class Etcd(ClusterType):
    own_codes = (EtcdCode,)
    layer = MEMBERSHIP
    probes: ClassVar = {"etcd": ETCD_PROBE}

    @classmethod
    def may_matter(cls, roster: Roster) -> bool:
        return any(entry.settings.reboots or entry.settings.units for entry in roster.targets)

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterable[Cluster]:
        memberships, strays = find_involved(survey)
        named = (cls(name, survey, membership) for name, membership in memberships.items())
        return [*named, *map(UnreadableEtcd, strays)]

    def __init__(self, name: str, survey: Survey, membership: Membership) -> None:
        self.name = name
        self._survey = survey
        self._membership = membership
        self._seen_well: set[str] = set()
        self._fallen: set[str] = set()  # Hosts whose member has failed during the run, before their turn.
        self.members = list(dict.fromkeys(filter(None, map(membership.host_of, membership.members))))

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        """A member that is unwell now blocks the others: that a restart will mend it is only a hope."""
        findings = [
            EtcdCode.ETCD_NOT_ENABLED.finding(client.host.name, "etcd runs, but is not enabled at boot")
            for client in self._membership.clients.values()
            if self._survey.settings.reboots and not client.layout.starts_at_boot
            if client.host.name in self._survey.targets
        ]
        healths = self._examine_voters(without=())
        earlier: set[Member] = set()
        for batch in batches:
            if not (going := self._membership.going(batch)):
                continue
            staying = [health for health in healths if health.member not in going]
            hoped = [Health(one.member, one.host) if one.member in earlier else one for one in staying]
            findings += judge(self._membership.members, hoped, batch)
            findings += why_undependable(staying)
            earlier.update(going)
        return Forecast(list(dict.fromkeys(findings)), self._moves(batches))

    def standing(self, hosts: Sequence[str]) -> Standing:
        def look(member: Member) -> tuple[str | None, bool]:
            try:
                leader_id = self._membership.status(member).leader_id
            except HostError as error:
                return error.finding.message, False
            return None if leader_id else NO_LEADER, leader_id == member.id

        members = [(host, member) for host in hosts for member in self._membership.going([host])]
        unhealthy, leaders = {}, {}
        for (host, _), (trouble, leads) in zip(
            members, each(lambda pair: look(pair[1]), members), strict=True
        ):
            if trouble:
                unhealthy[host] = f"etcd is unhealthy: {trouble}"
            elif leads:
                leaders[host] = 1
        self._fallen |= self._seen_well & unhealthy.keys()
        self._seen_well |= set(hosts) - unhealthy.keys()
        return Standing(unhealthy, leaders)

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        if not self._membership.going(hosts):
            return ()
        if len(self._membership.members) > 1:  # A lone member may be down, and its own health does not count.
            self._membership.refresh()
        staying = self._examine_voters(without=self._membership.going(hosts))
        # A member that dies mid-run ends the run, even if it happens to be next: nobody knows why it died.
        fallen = [
            one for one in self._membership.going(self._fallen.intersection(hosts)) if not one.is_learner
        ]
        return [
            *judge(self._membership.members, staying, hosts),
            *why_undependable(each(self._examine, fallen)),
        ]

    def hand_over(self, turn: Turn) -> None:
        self._fallen.discard(turn.host)  # From here on, the turn itself may stop the member.
        for member in self._membership.going([turn.host]):
            hand_over(turn, self.name, self._membership, member, self._examine)

    def await_ready(self, turn: Turn) -> None:
        for member in self._membership.going([turn.host]):
            turn.wait(f"{member} to catch up", self._catching_up(member))

    def _examine_voters(self, without: Collection[Member]) -> list[Health]:
        voters = (one for one in self._membership.members if not one.is_learner and one not in without)
        return each(self._examine, voters)

    def _examine(self, member: Member) -> Health:
        health = Health(member, self._membership.host_of(member))
        try:
            if not self._membership.status(member).leader_id:
                return replace(health, trouble=NO_LEADER)
            alarms = self._membership.alarms(member)
        except HostError as error:
            return replace(health, trouble=error.finding.message)
        departures = check_peers([self._survey.hosts[health.host]]) if health.host else []
        return replace(health, alarms=alarms, departure=next(iter(departures), None))

    def _moves(self, batches: Sequence[Sequence[str]]) -> dict[str, list[str]]:
        if sum(not member.is_learner for member in self._membership.members) == 1:
            return {}
        leaders = self.standing([host for batch in batches for host in batch]).leaders
        return {host: [f"{self.name} leadership"] for host in leaders}

    def _catching_up(self, member: Member) -> Look:
        if not member.is_learner:
            return partial(self._why_behind, member)
        # A learner tells only its status. The goal is fixed once, or a busy leader would stay ahead for ever.
        goal = cache(lambda: self._membership.status(self._membership.leader()).committed)
        return lambda: (
            None if goal() <= self._membership.status(member).applied else "it is behind the leader"
        )

    def _why_behind(self, member: Member) -> str | None:
        if not self._membership.status(member).leader_id:
            return NO_LEADER
        if any(
            one.member_id == member.id and one.name == "CORRUPT" for one in self._membership.alarms(member)
        ):
            raise Failed(f"{member} has come back with the alarm CORRUPT")
        return None
