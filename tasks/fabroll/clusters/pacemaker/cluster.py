"""The cluster type: which hosts are Pacemaker nodes, and what each step of a roll means for them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fabroll.clusters.pacemaker import (
    drain,
    edits,
    membership,
    moving_back,
    rebuilding,
    settling,
    skipped,
    stack,
)
from fabroll.clusters.pacemaker.client import Client, Snapshot
from fabroll.clusters.pacemaker.codes import HealthCode, PacemakerCode
from fabroll.clusters.pacemaker.health import check_health, health_by_member, unhealthy_nodes
from fabroll.clusters.pacemaker.prediction import Simulator
from fabroll.clusters.pacemaker.records import Bans, Shortfall
from fabroll.clusters.pacemaker.replicas import (
    ScoreHistory,
    check_agents,
    electors,
    idle_instances,
    unfit_replicas,
    why_not_replicating,
)
from fabroll.clusters.pacemaker.resources import ResourceRestart
from fabroll.clusters.pacemaker.status import Node, Status
from fabroll.extension import (
    MEMBERSHIP,
    Change,
    Cluster,
    ClusterType,
    FabrollError,
    Failed,
    Finding,
    Forecast,
    HostError,
    LockFile,
    LockStore,
    PeerCode,
    Service,
    Setting,
    Standing,
    Survey,
    Turn,
    WaitExpired,
    check_job_tools,
    check_peers,
    errors_in,
    gather_fresh,
    has_health_check,
    values,
    why_unhealthy,
)

DEFAULT_RESOURCE = "master"
RESOURCE = Setting[str | None](
    "resource",
    values.text,
    "Name the Pacemaker resource that the task is for. The default is the resource called master.",
    default=None,
    scope="run",
    tasks=("rolling-restart", "restart-services", "validate", "pcs-move", "detect-active"),
)
KEEP_RUNNING = Setting[bool](
    "keep_pacemaker_running",
    values.boolean,
    "Keep Pacemaker and Corosync running during --while-drained. "
    "Use it only if the command upgrades nothing that they use.",
    default=False,
    tasks=("rolling-restart", "reboot", "restart-services", "validate"),
)

_PROMOTED_WEIGHT = 1000  # A failover of a database costs more than any number of plain moves.


class Pacemaker(ClusterType):
    """Its own checks go by node name, and their findings are given the hosts' names on the way out."""

    probes = membership.PROBES
    own_settings, own_codes = (RESOURCE, KEEP_RUNNING), (PacemakerCode, HealthCode)
    layer = MEMBERSHIP
    judges_readiness = sees_its_drains = counts_who_stays = True

    def __init__(self, survey: Survey, name: str, hosts: Sequence[str]) -> None:
        # A host whose stack is down is asked last, and its copy of the CIB may be old.
        skip = survey.settings.skip
        self.members = sorted(hosts, key=lambda it: (not survey.probed(it, "pacemaker.node"), it in skip))
        self.name, self._survey = name, survey
        self.cib_at_survey = membership.surveyed_cib(survey.facts[self.members[0]])
        client = membership.client_for(survey, self.members)
        self.client = replace(client, silent=membership.silent_hosts(survey, client, self.cib_at_survey))
        primitives = self.cib_at_survey.primitives.values()
        # What an OCF agent starts runs in Pacemaker's own unit.
        self.handles = {
            "pacemaker.service",
            *(name for it in primitives for name in (it.kind, *it.addresses)),
        }
        self.quorum_members = [self.client.host_of(node) or node for node in self.cib_at_survey.members]
        self._scores = ScoreHistory(self.cib_at_survey)
        has_device = re.search(r"\bdevice\s*\{", membership.corosync_conf(survey.facts[self.members[0]]))
        self._stack = ("corosync", *(["corosync-qdevice"] if has_device else []), "pacemaker")
        named = (unit for host in hosts for unit in survey.hosts[host].settings.units)
        self._units = {unit.removesuffix(".service") for unit in named}
        # Nodes are drained where they leave the cluster. Where they stay, a resource may be restarted.
        restarts_stack = survey.settings.reboots or not self._units.isdisjoint(self._stack)
        has_default = self.cib_at_survey.within(DEFAULT_RESOURCE)
        implied = DEFAULT_RESOURCE if has_default and not self._units else None
        self._resource = None if restarts_stack else survey.settings[RESOURCE] or implied
        patches_stack = not self._resource and any(map(self._may_patch_stack, hosts))
        self._drains = self.stops_services = restarts_stack or patches_stack
        self._stopped: set[str] = set()  # Hosts whose stack is down, and so of no use to the lock.
        self._before_turn: dict[str, Snapshot] = {}  # By host, since each host of a batch has its own thread.
        self._restored: dict[str, Sequence[Change]] = {}  # What `restore` has undone, for `settle` to go by.
        # For each resource that another type knows how to ask, why it does not answer on a node.
        self.answer_checks: dict[str, Callable[[str], str | None]] = {}

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterator[Pacemaker | Finding]:
        by_cluster: dict[str, list[str]] = defaultdict(list)
        for host in survey.members:
            if membership.is_member(survey.facts[host]):
                by_cluster[membership.cluster_name(survey.facts[host])].append(host)
        yield from (cls(survey, name, hosts) for name, hosts in by_cluster.items())
        for host in survey.targets:
            if membership.is_remote_node(survey.facts[host]):
                yield PacemakerCode.REMOTE_NODE.finding(host, f"{host} is a Pacemaker remote node")

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        client, snapshot = self.client, self.shared_snapshot(self.client)
        status, names = snapshot.status, [client.nodes_of(batch) for batch in batches]
        findings = list(_check_health_in_turn(status, names))
        findings += self._check_request(snapshot, [host for batch in batches for host in batch])
        findings += self._check_patches(status, batches)
        clone = self._restarted_clone(status)
        nodes = [self._to_empty(status, batch) for batch in names]
        if not (self._drains or clone) or not all(nodes):
            return Forecast(client.by_host(findings))
        findings += [finding for batch in nodes for finding in snapshot.check_quorum(batch)]
        findings += check_agents(snapshot, clone)
        if status.maintenance_mode or not status.quorum:  # Nothing would move, and that is reported already.
            return Forecast(client.by_host(findings))
        with Simulator(client, snapshot.cib, clone) as simulator:
            predicted = simulator.roll(nodes)
        moves = {client.host_of(node) or node: moved for node, moved in predicted.moves.items()}
        for batch in batches if self._drains else ():
            for host in filter(self._may_patch_stack, batch) if self._has_witness(batch, status) else ():
                moves[host] = [*moves.get(host, ()), "Pacemaker and Corosync stop for the patch"]
        return Forecast(client.by_host([*findings, *predicted.findings]), moves)

    def standing(self, hosts: Sequence[str]) -> Standing:
        client = self.client.without([*hosts, *self.client.skipped])
        status = client.status()
        promoted, weights = status.promoted_clones, Counter[str]()
        for name, nodes in status.primaries.items():
            weights.update(dict.fromkeys(nodes, _PROMOTED_WEIGHT if name in promoted else 1))
        unhealthy = unhealthy_nodes(status) | (unfit_replicas(client.snapshot()) if promoted else {})
        return Standing(
            {host: unhealthy[node] for host, node in client.nodes.items() if node in unhealthy},
            {host: weights[node] for host, node in client.nodes.items() if weights[node]},
        )

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        client, names = self.client.without(hosts), self.client.nodes_of(hosts)
        staying = (host for name, host in client.hosts.items() if name not in (*hosts, *client.skipped))
        own = (partial(check, client, names) for check in (self._check_without, self._check_drain))
        findings = gather_fresh(*(partial(check_peers, [host]) for host in staying), *own)
        if client.skipped and findings:
            snapshot = self.shared_snapshot(client)
            findings += list(skipped.check_needed(client, snapshot, names, findings, self._survey.settings))
        return findings

    def manages(self, host: str) -> Collection[str]:
        """With the stack, which `await_ready` starts if the boot does not."""
        primitives = self.cib_at_survey.primitives.values()
        return {*self._stack, "sbd", *(name for it in primitives for name in it.managed)}

    def begin_run(self, turn: Turn) -> None:
        """A run that died while it moved something back has left its bans."""
        turn.undo_all()

    def drain(self, turn: Turn) -> None:
        client = self.client.without(turn.leaving)
        snapshot = client.snapshot()
        self._before_turn.setdefault(turn.host, snapshot)
        if self._drains:
            drain.empty_node(turn, client, snapshot)
        stack.allow_start(turn, client.hosts[turn.host])  # A run may have died just after its patch.

    def hold(self, turn: Turn) -> None:
        if not self._drains:
            return
        status = self.client.without(turn.leaving).status()
        node = status.require_node(self.client.nodes[turn.host])
        drain.require_standby(node)
        if active := status.active_on([node.name]):
            raise Failed(
                f"{node.name} runs {', '.join(active)} again, so someone else is changing the cluster"
            )

    def before_patch(self, turn: Turn) -> None:
        if self._drains and self._may_patch_stack(turn.host) and self._has_witness(turn.leaving):
            self._stopped.add(turn.host)
            stack.stop_stack(turn, self.client.without(turn.leaving), self._stack)

    def after_patch(self, turn: Turn) -> None:
        """The stack is left for the restart or `await_ready` to start, unless the gate can only ask here."""
        stack.allow_start(turn, self.client.hosts[turn.host])
        with suppress(HostError):  # The patch may have stopped the only stack that can be asked.
            if self._drains and turn.host not in self._stopped:
                drain.keep_new_transient_standby(turn, self.client.without(turn.leaving))
            if turn.host in self._stopped or self._has_witness(turn.leaving):
                return
        self.await_ready(turn)

    def services(self, host: str) -> Sequence[Service]:
        return [ResourceRestart(self.client, host, self._resource)] if self._resource else []

    def await_ready(self, turn: Turn) -> None:
        """`abort` and `put-back` may lack the flag that had the node drained, so its standby counts too."""
        if self._drains or edits.shortfall_at_standby(turn.made()) is not None:
            self.stops_services = True
            stack.await_membership(turn, self.client.without(turn.leaving), self._stack)
            self._stopped.discard(turn.host)

    def restore(self, turn: Turn) -> None:
        self._restored[turn.host] = turn.made()
        turn.undo_all()

    def settle(self, turn: Turn) -> None:
        client = self.client.without(turn.leaving)
        node, settings = client.nodes[turn.host], client.hosts[turn.host].settings
        undone, seen = self._restored.pop(turn.host, ()), self._before_turn.pop(turn.host, None)
        recorded = edits.shortfall_at_standby(undone)
        was_drained, shortfall = self._drains or recorded is not None, recorded or Shortfall()
        unscored = (*shortfall.unscored, *(drain.shortfall_in(seen, node).unscored if seen else ()))
        before = seen or client.snapshot()  # A resumed run may have seen none.
        was = settling.without_failed_starts(before.status, node) if was_drained else before.status
        was = settling.with_all_running(was, node, settings, shortfall) if settings.resume else was
        before = replace(before, status=was)
        try:
            settling.await_resources(turn, client, before, was_drained=was_drained)
            if was_drained or undone or self._restarted_clone(before.status):
                settling.await_replicas(turn, client, before, self._scores, unscored)
        except (Failed, WaitExpired):
            with suppress(FabrollError):  # The first error is the one to report.
                if was_drained:
                    settling.return_to_standby(turn, client, before, shortfall)
            raise

    def leave_out(self, turn: Turn) -> None:
        for change in filter(edits.hinders_other_nodes, turn.made()):
            turn.undo(change)

    def rebuild(self, host: str, record: Mapping[str, Any], *, hand_over: bool = False) -> Change | None:
        """With `hand_over`, only the bans of that purpose, which belong to a type that builds on this one."""
        known = rebuilding.record_in(record, self.cib_at_survey, self.client.nodes.get(host))
        if known is None or hand_over != (isinstance(known, Bans) and known.purpose == "hand-over"):
            return None
        return rebuilding.rebuild(known, host, self.cib_at_survey, self.client, self._stack)

    def out_of_service(self) -> Mapping[str, str]:
        if not any(self._survey.probed(host, "pacemaker.node") for host in self.members):
            return {host: f"Pacemaker is not running on {host}" for host in self.members}
        snapshot = self.client.snapshot()
        reasons = {node.name: drain.why_out(snapshot.cib, node) for node in snapshot.status.members}
        return {self.client.host_of(node) or node: why for node, why in reasons.items() if why}

    def placement(self) -> Mapping[str, Sequence[str]]:
        status = self.shared_snapshot(self.client).status
        host_of = self.client.host_of
        return {name: sorted(host_of(it) or it for it in nodes) for name, nodes in status.primaries.items()}

    def move_back(self, turn: Turn, thing: str, hosts: Sequence[str]) -> None:
        client, settings = self.client, self._survey.settings
        accepted = {str(code) for code in HealthCode if code.value.skippable}

        def check(resource: str, source: str) -> list[Finding]:
            arriving = check_peers(client.hosts[host] for host in hosts if host in client.hosts)
            return [
                it
                for it in (*self.check_move(resource, source), *arriving)
                if not (
                    settings.allows(it.code, it.host) or (it.code in accepted and it.host in settings.skip)
                )
            ]

        wanted = [client.nodes.get(host, host) for host in hosts]
        before = client.snapshot()
        moving_back.move_back(turn, client, thing, wanted, check, self.why_silent(thing))
        self.await_demoted(turn, before)

    def shared_snapshot(self, client: Client) -> Snapshot:
        """Every check asks this same question, so that one look reads the cluster once."""
        return client.snapshot(votes=self._drains)

    def await_demoted(self, turn: Turn, before: Snapshot) -> None:
        settling.await_demoted(turn, self.client, before, self._scores)

    def why_silent(self, name: str) -> Callable[[str], str | None]:
        """The check, on a given node, of a resource that has been moved there. `name` is its outermost."""

        def by_health_check(node: str) -> str | None:
            host = self.client.hosts.get(self.client.host_of(node) or "")
            checked = host and has_health_check(host.settings)
            return why_unhealthy(host, self._survey.facts[host.name]) if host and checked else None

        return self.answer_checks.get(name, by_health_check)

    def locks(self) -> Sequence[LockStore]:
        """Through a lone host, the CIB is out of reach until its stack is started, which needs the lock."""
        lone = self.client.hosts.values() if len(self.members) == 1 else ()
        in_cib = edits.CibLock(self.name, self.client.without(self._stopped))
        return [in_cib, *(LockFile(host, (host.name,)) for host in lone)]

    def check_move(self, resource: str, source: str) -> list[Finding]:
        """Whether the cluster is fit for the resource to leave that node now."""
        snapshot = self.client.snapshot()
        findings = list(check_health(snapshot.status, [source]))
        snapshot.status.require_instances(resource)
        if snapshot.status.is_promotable(resource):
            findings += check_agents(snapshot, resource)
            findings += self._scores.check_freshness(snapshot, [source], resource)
        return self.client.by_host(findings)

    def _may_patch_stack(self, host: str) -> bool:
        settings = self._survey.hosts[host].settings
        return bool(settings.while_drained) and not settings[KEEP_RUNNING]

    def _has_witness(self, leaving: Sequence[str], status: Status | None = None) -> bool:
        """Whether the gate and the lock can reach the cluster while these hosts are out of it."""
        staying = self.client.nodes_of(host for host in self.members if host not in leaving)
        if not staying:
            return False
        status = status or self.client.without(leaving).status()
        return any(node.online for node in status.nodes if node.name in staying)

    def _check_patches(self, status: Status, batches: Sequence[Sequence[str]]) -> Iterator[Finding]:
        message = "fabroll can reach no other node, so it will keep Pacemaker running during the patch"
        for batch in batches if self._drains else ():
            patched = list(filter(self._may_patch_stack, batch))
            if patched and not self._has_witness(batch, status):
                yield from (PacemakerCode.STACK_STAYS_UP.finding(host, message) for host in patched)

    def _restarted_clone(self, status: Status) -> str | None:
        return status.clone_around(self._resource) if self._resource else None

    def _check_without(self, client: Client, names: Sequence[str]) -> list[Finding]:
        snapshot = self.shared_snapshot(client)
        status, clone = snapshot.status, self._restarted_clone(snapshot.status)
        excused = (
            replace(it, disabled=True) if any(map(it.belongs_to, snapshot.cib.expected_stops)) else it
            for it in status.resources
        )
        findings = errors_in(check_health(replace(status, resources=tuple(excused)), names))
        if any(node.standby for node in status.nodes if node.name in names):
            findings = self._while_handing_over(findings)
        if nodes := self._to_empty(status, names):
            going = [*nodes, *skipped.about_to_go(client, status, names)]
            findings += [*snapshot.check_quorum(going), *self._scores.check_freshness(snapshot, names, clone)]
            idle = idle_instances(snapshot.cib, status, clone).items()
            findings += [
                PacemakerCode.NO_FIT_REPLICA.finding(node, why) for node, why in idle if node not in names
            ]
            for node in electors(snapshot.cib, status, names):
                host = client.hosts.get(client.host_of(node) or "")  # Only a named one can be asked.
                if host and (why := why_not_replicating(host)):
                    findings.append(PacemakerCode.NOT_REPLICATING.finding(node, why))
        return client.by_host(findings)

    def _while_handing_over(self, findings: list[Finding]) -> list[Finding]:
        """A resumed run may find the old leader gone, and its successor's score still to come."""
        settings = self._survey.settings
        leaderless = [it for it in findings if it.code == str(HealthCode.NONE_PROMOTED)]
        if not (settings.resume and leaderless) or settings.allows(HealthCode.NONE_PROMOTED):
            return findings
        follow = {str(HealthCode.NONE_PROMOTED), str(HealthCode.RESOURCE_STOPPED)}
        awaited = (PacemakerCode.NO_FIT_REPLICA.finding(None, it.message) for it in leaderless)
        return [*awaited, *(it for it in findings if it.code not in follow)]

    def _check_drain(self, client: Client, names: Sequence[str]) -> Iterator[Finding]:
        snapshot = self.shared_snapshot(client)  # The same reading, unless this is asked again.
        status, clone = snapshot.status, self._restarted_clone(snapshot.status)
        nodes = self._to_empty(status, names)
        if nodes and status.active_on(names, clone) and not status.maintenance_mode:
            nodes += skipped.about_to_go(client, status, names)
            with Simulator(client, snapshot.cib, clone) as simulator:
                yield from client.by_host(simulator.drain(simulator.start, nodes).findings)

    def _to_empty(self, status: Status, names: Sequence[str]) -> list[Node]:
        """None where the run takes nothing off a node, or where one is no member."""
        nodes = [node for name in names if (node := status.node(name))]
        return nodes if (self._drains or self._restarted_clone(status)) and len(nodes) == len(names) else []

    def _check_request(self, snapshot: Snapshot, hosts: Sequence[str]) -> Iterator[Finding]:
        """Whether what the settings ask for can be done on this cluster, and without an outage."""
        status, resource = snapshot.status, self._resource
        if self._drains and len(members := status.members) == 1:
            message = f"{members[0].name} is the only node, so its restart is an outage"
            yield PeerCode.OUTAGE.finding(members[0].name, message)
        if self._survey.settings.reboots:
            return
        for primitive in snapshot.cib.primitives.values():
            if (unit := primitive.unit) in self._units:
                message = f"the unit {unit} is managed by Pacemaker, as the resource {primitive.id}"
                yield PacemakerCode.UNIT_MANAGED.finding(None, message)
        if resource and any(self._survey.hosts[host].settings.while_drained for host in hosts):
            message = "--while-drained needs a drained host, and restarting a resource drains none"
            yield PacemakerCode.CANNOT_PATCH.finding(None, message)
        if resource and not status.clone_around(resource):
            message = f"{resource} runs on only one node, so its restart is an outage"
            yield PeerCode.OUTAGE.finding(status.active_node(resource), message)
            for host in hosts:
                yield from check_job_tools(host, self._survey.facts[host])


def _check_health_in_turn(status: Status, batches: Sequence[Sequence[str]]) -> Iterator[Finding]:
    """An unhealthy node goes first, unless it is offline: someone may have meant that, and said nothing."""
    yield from (finding for finding in health_by_member(status) if finding.severity == "warning")
    restarted: set[str] = set()
    for batch in batches:
        for finding in errors_in(check_health(status, batch)):
            if finding.host not in restarted or finding.code == str(HealthCode.NODE_OFFLINE):
                yield finding
        restarted.update(batch)
