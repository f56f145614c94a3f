"""The hosts that share the operator's checks and commands, as one cluster."""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from fabroll.clusters.generic.answerers import Answerers
from fabroll.clusters.generic.leaders import LeaderCode, ask_leader_command, check_leader_command
from fabroll.clusters.generic.nginx import NGINX_PROBE
from fabroll.extension import (
    BALANCER,
    Change,
    Cluster,
    ClusterType,
    Command,
    Finding,
    Forecast,
    Host,
    HostError,
    PeerCode,
    Service,
    Settings,
    Standing,
    Survey,
    Turn,
    UnitRestart,
    call_hook,
    check_client,
    check_peers,
    check_some_stay,
    check_units,
    each,
    has_health_check,
    healthy_and_unreplaced,
    hook_command,
    independent_groups,
    once_per_look,
    read_units,
    steadily,
    unwell,
    why_unhealthy,
)

# How many peers the gate asks where asking all would tell no more: a balancer vouches for the pool,
# or there is no check to make of them.
_WITNESSES = 16


class Generic(ClusterType):
    own_codes = (LeaderCode,)
    probes: ClassVar = {"generic.nginx": NGINX_PROBE}

    def __init__(self, survey: Survey, members: Sequence[str], others: Sequence[Cluster]) -> None:
        self.name, self.members = f"hosts with {min(members)}", members
        self._survey, self._hosts, self._others = survey, survey.hosts, others
        settings = [survey.hosts[host].settings for host in members]
        self.judges_readiness = all(map(has_health_check, settings))
        self.has_leaders = any(it.leader_command for it in settings)
        balanced = any(cluster.layer == BALANCER for cluster in others)
        self._asks_everyone = any(map(_is_described, settings)) and not balanced
        self._unchecked: set[str] = set()
        self._answerers = Answerers(survey, members)

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterable[Cluster]:
        for group in independent_groups(survey.members, found):
            others = [cluster for cluster in found if not set(cluster.members).isdisjoint(group)]
            is_gated = any(type(cluster).may_leave is not Cluster.may_leave for cluster in others)
            if not is_gated or any(_is_described(survey.hosts[host].settings) for host in group):
                yield cls(survey, group, others)

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        targets = [self._hosts[host] for batch in batches for host in batch]
        findings = [finding for found in each(self._check, targets) for finding in found]
        findings += self._answerers.check_urls(host.name for host in targets)
        findings += self._answerers.doubt_urls([host.name for host in targets])
        findings += self._check_leaders(targets)
        return Forecast([*findings, *self._check_alone(), *check_some_stay(self.members, batches)])

    def standing(self, hosts: Sequence[str]) -> Standing:
        asked = [self._hosts[host] for host in hosts]
        answers = zip(hosts, each(ask_leader_command, asked), strict=True)
        leaders = {host: 1 for host, answer in answers if answer.leads}
        return Standing(unwell(asked, self._why_not_ready), leaders)

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        if nobody_stays := check_some_stay(self.members, [hosts]):
            return nobody_stays
        first = self.members.index(hosts[0])
        nearest_first = [*reversed(self.members[:first]), *self.members[first:]]  # Those were restarted last.
        peers = [self._hosts[peer] for peer in nearest_first if peer not in hosts]
        asked = peers if self._asks_everyone else peers[:_WITNESSES]
        findings = check_peers(asked, self._why_not_ready)
        return [*findings, *self._answerers.check_urls(peer.name for peer in asked)]

    def drain(self, turn: Turn) -> None:
        settings = self._hosts[turn.host].settings
        drain, restore = settings.drain_command, settings.restore_command
        if drain and restore:
            commands = (_as_command(drain, turn.host), _as_command(restore, turn.host))
            turn.apply(Change(f"{turn.host} is drained by --drain-command", (turn.host,), *commands))
        if callable(drain):
            call_hook("drain_command", drain, self._hosts[turn.host])

    def services(self, host: str) -> Sequence[Service]:
        return [UnitRestart(self._hosts[host], unit) for unit in self._hosts[host].settings.units]

    def await_ready(self, turn: Turn) -> None:
        if any(cluster.stops_services and turn.host in cluster.members for cluster in self._others):
            self._unchecked.add(turn.host)  # Until `restore`, which still comes before a balancer's.
        else:
            self._await_health(turn)

    def restore(self, turn: Turn) -> None:
        if turn.host in self._unchecked:
            self._await_health(turn)
            self._unchecked.discard(turn.host)
        if callable(restore := self._hosts[turn.host].settings.restore_command) and turn.made():
            call_hook("restore_command", restore, self._hosts[turn.host])
        turn.undo_all()

    def _await_health(self, turn: Turn) -> None:
        host = self._hosts[turn.host]
        healthy = healthy_and_unreplaced(host, self._survey.facts[turn.host], self._answerers.object_to)
        look = steadily(healthy, host.settings.stable_for)
        turn.wait("its health check", look, limit=host.settings.timeout + host.settings.stable_for)

    @once_per_look
    def _why_not_ready(self, host: Host) -> str | None:
        return why_unhealthy(host, self._survey.facts[host.name], self._answerers.hear)

    def _check(self, host: Host) -> list[Finding]:
        settings = host.settings
        findings = check_units(host.name, read_units(host, settings.units))
        if settings.health_url or settings.health_port:
            findings += check_client(host.name, self._survey.facts[host.name])
        return [*findings, *self._answerers.check_command(host), *self._answerers.check_nginx(host)]

    def _check_leaders(self, targets: Sequence[Host]) -> list[Finding]:
        if not self.has_leaders:
            return []
        members = [self._hosts[member] for member in self.members]
        roster = self._survey.roster
        silent = [it.name for it in (*roster.targets, *roster.peers) if it.name in self._survey.troubles]
        try:
            return list(check_leader_command(targets, members, silent))
        except HostError as error:  # It is no reason to hide the other findings.
            return [error.finding]

    def _check_alone(self) -> Iterator[Finding]:
        if len(self.members) > 1 or self._others:
            return
        (host,) = self.members
        if self._hosts[host].settings.leader_command:
            yield PeerCode.NO_PEERS.finding(host, "--leader-command implies a cluster, but no peer is known")
        else:
            yield PeerCode.OUTAGE.finding(host, "it has no known peer, so its restart is an outage")


def _is_described(settings: Settings) -> bool:
    return has_health_check(settings) or bool(
        settings.units or settings.leader_command or settings.drain_command
    )


def _as_command(hook: object, host: str) -> Command:
    """A function cannot be journalled, so its change only marks that it was called."""
    return hook_command(hook, host) if isinstance(hook, str) else ("true",)
