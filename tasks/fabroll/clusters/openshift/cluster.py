"""The cluster type: masters that each serve the API, and masters of which Pacemaker runs one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, ClassVar

from fabroll.clusters.openshift import facts
from fabroll.clusters.openshift.master import Master
from fabroll.clusters.pacemaker import DEFAULT_RESOURCE, RESOURCE, Pacemaker, PacemakerCode, plan_move
from fabroll.extension import (
    Change,
    Cluster,
    ClusterType,
    Code,
    Failed,
    Finding,
    Forecast,
    Host,
    Look,
    PeerCode,
    Refused,
    Roster,
    Rule,
    Service,
    Standing,
    Survey,
    Turn,
    check_peers,
    check_some_stay,
    each,
    gather_fresh,
    glance,
    now,
    one_look,
    rank_successors,
    run_together,
    steadily,
    unwell,
    why_replaced,
)

_SECONDS_TO_PROVE_STEADY = 15.0  # Three times the pause that OpenShift's units make before starting again.
_BRING_ONE_BACK = "Bring another master back first, or end the run with `abort`."


class OpenShiftCode(Code):
    BAD_FACT_FILE = Rule("Fix or remove /etc/ansible/facts.d/openshift.fact.", "warning")
    MASTER_UNSTEADY = Rule(
        "Read the logs of that master's units. A bad configuration makes them crash repeatedly.", passing=True
    )


class Masters(ClusterType):
    title = "OpenShift 3"
    probes = facts.PROBES
    own_settings, own_codes = facts.SETTINGS, (OpenShiftCode,)
    setting_aliases: ClassVar = {"openshift_rolling_restart_mode": "mode"}

    @classmethod
    def check_roster(cls, roster: Roster) -> Iterator[str]:
        return facts.check_variables(roster)

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterator[Cluster | Finding]:
        known = facts.master_facts(survey)
        masters = {host: Master(survey, host, known[host]) for host in survey.members if known[host].layout}
        if native := {host: it for host, it in masters.items() if it.facts.layout != "pacemaker"}:
            yield NativeMasters(survey, native)
        managed = {host: master for host, master in masters.items() if host not in native}
        for pacemaker in (cluster for cluster in found if isinstance(cluster, Pacemaker)):
            if members := {host: managed.pop(host) for host in pacemaker.members if host in managed}:
                yield ActivePassiveMasters(survey, members, pacemaker)
        for host in managed:
            message = f"{host} has the cluster method pacemaker, but it is not a Pacemaker node"
            yield PacemakerCode.NOT_PACEMAKER.finding(host, message)
        for host in (host for host in survey.members if facts.fact_file(survey.facts[host]) is None):
            message = f"openshift.fact on {host} is not valid JSON, so fabroll ignores it"
            yield OpenShiftCode.BAD_FACT_FILE.finding(host, message)


class NativeMasters(Cluster):
    """Each serves the API itself: a single master, or several behind a balancer."""

    name = "openshift masters"
    handles = ("kubernetes",)  # A master's own kubelet.
    relies_on = ("etcd",)
    judges_readiness = counts_who_stays = True
    has_leaders = False

    def __init__(self, survey: Survey, masters: Mapping[str, Master]) -> None:
        self.members, self._masters, self._settings = list(masters), masters, survey.settings
        self._instances: dict[str, Mapping[str, str]] = {}  # What last ran on the hosts that we restarted.
        self._replaced_at: dict[str, float] = {}
        # By host in progress: what ran on the one before it. The gate, which can wait, never changes this.
        self._relied_on: dict[str, Mapping[str, str]] = {}
        first = masters[self.members[0]]
        if name := first.facts.cluster_hostname or (first.facts.hostname if len(masters) == 1 else None):
            self.address = first.ready_url(name)

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        missing = (it for batch in batches for host in batch for it in self._masters[host].check_installed())
        return Forecast([*missing, *check_some_stay(self.members, batches)])

    def standing(self, hosts: Sequence[str]) -> Standing:
        asked = (self._masters[host].host for host in hosts)
        return Standing(unwell(asked, lambda host: self._masters[host.name].why_not_ready()))

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        others = [master.host for host, master in self._masters.items() if host not in hosts]
        if peers := [host for host in others if host.name not in self._settings.skip]:
            return gather_fresh(*(partial(self._check_peer, peer) for peer in peers))
        if others:  # All are skipped, which excuses their being unwell only while another master serves.
            troubles = [list(self._check_peer(peer)) for peer in others]
            seen = (str(it[0]) for it in troubles if it)
            message = run_together(["every other master is skipped, and none of them is ready", *seen])
            return [PeerCode.NO_PEERS.finding(hosts[0], message, _BRING_ONE_BACK)] if all(troubles) else []
        if nobody_stays := check_some_stay(self.members, [hosts]):
            return nobody_stays
        master = self._masters[hosts[0]].facts
        if master.master_count == 1 or (master.layout == "single" and master.master_count is None):
            message = f"{hosts[0]} is the only master, so the API is down while it restarts"
            return [PeerCode.OUTAGE.finding(hosts[0], message)]
        if self._settings.skip:
            message = f"{hosts[0]} is the only master that fabroll can reach"
            return [PeerCode.NO_PEERS.finding(hosts[0], message, _BRING_ONE_BACK)]
        message = (
            f"{hosts[0]} is set up as one of several masters, but you named none of the others. "
            "fabroll needs them to check that the API stays up"
        )
        return [PeerCode.NO_PEERS.finding(hosts[0], message)]

    def manages(self, host: str) -> Collection[str]:
        """Controllers may rightly stay `activating`, so `await_ready` judges them by their process."""
        return ("origin-master-controllers", "atomic-openshift-master-controllers")

    def services(self, host: str) -> Sequence[Service]:
        master = self._masters[host]
        if self._settings[RESOURCE] or master.host.settings.units:
            return ()  # The operator has asked for something else.
        return master.services()

    def hold(self, turn: Turn) -> None:
        """Controllers with a bad configuration start and then die, perhaps only after the gate has looked."""
        last = next((host for host in reversed(turn.done) if host in self._instances), None)
        if last and not self._settings.reboots:
            before = self._relied_on.setdefault(turn.host, self._instances[last])
            running = self._masters[last].running()
            if why := running.why_no_controllers or why_replaced(before, running.instances):
                raise Failed(f"{last} has not stayed up since its restart: {why}")

    def await_ready(self, turn: Turn) -> None:
        master = self._masters[turn.host]

        @one_look()
        def look() -> str | None:
            return master.why_not_ready() or self._note_instances(turn.host)

        _await_steadily(turn, master, f"the API on {turn.host} to be ready", look)

    def _check_peer(self, peer: Host) -> Iterator[Finding]:
        def why_not_ready(host: Host) -> str | None:
            # A crash loop has a process some of the time, so one that was replaced must prove itself again.
            why = self._masters[host.name].why_not_ready()
            if host.name in self._instances and self._note_instances(host.name):
                self._replaced_at[host.name] = now()
            return why

        yield from check_peers([peer], why_not_ready)
        if now() - self._replaced_at.get(peer.name, -inf) < _SECONDS_TO_PROVE_STEADY:
            message = (
                f"a master service on {peer.name} has started again by itself since fabroll restarted it"
            )
            yield OpenShiftCode.MASTER_UNSTEADY.finding(peer.name, message)

    def _note_instances(self, host: str) -> str | None:
        """Says which have started again since they were last noted."""
        before = self._instances.get(host, {})
        self._instances[host] = self._masters[host].running().instances
        return why_replaced(before, self._instances[host])


class ActivePassiveMasters(Cluster):
    """One runs at a time, behind a virtual IP. Pacemaker knows that it runs, and this whether it answers."""

    handles, relies_on = NativeMasters.handles, NativeMasters.relies_on
    counts_who_stays = True  # Pacemaker counts the nodes, and this the one master that serves.

    def __init__(self, survey: Survey, masters: Mapping[str, Master], pacemaker: Pacemaker) -> None:
        self.name, self.members = f"openshift masters of {pacemaker.name}", list(masters)
        self._masters, self._pacemaker, self._client = masters, pacemaker, pacemaker.client
        self._reboots = survey.settings.reboots
        first, cib = masters[self.members[0]], pacemaker.cib_at_survey
        agents = (f":{first.unit}", f":{first.unit}.service")
        master = next((it for it in cib.primitives.values() if it.agent.endswith(agents)), None)
        self.resource = master.id if master else DEFAULT_RESOURCE
        whole = master.parents[0] if master and master.parents else self.resource
        pacemaker.answer_checks[whole] = self.why_silent
        group = cib.within(master.parents[0]) if master and master.parents else []
        self._floating = tuple(it.parameters["ip"] for it in cib.primitives.values() if "ip" in it.parameters)
        beside = (it.parameters["ip"] for it in group if "ip" in it.parameters)
        self._cluster_name = first.facts.cluster_hostname or first.facts.cluster_vip or next(beside, None)
        if self._cluster_name:
            self.address = first.ready_url(self._cluster_name)

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        findings = [finding for master in self._masters.values() for finding in master.check_installed()]
        try:
            self._client.status().active_node(self.resource)
        except Refused as refusal:
            findings += refusal.findings
        return Forecast(findings)

    def standing(self, hosts: Sequence[str]) -> Standing:
        nodes = {node for part in self._client.status().instances_of(self.resource) for node in part.nodes}
        asked = {host: node for host in hosts if (node := self._client.nodes[host]) in nodes}
        reasons = {host: glance(partial(self.why_silent, node)) for host, node in asked.items()}
        return Standing({host: reason for host, reason in reasons.items() if reason})

    @one_look()
    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        client = self._client.without(hosts)

        def active_node() -> str:
            return self._pacemaker.shared_snapshot(client).status.active_node(self.resource)

        if (active := client.host_of(node := active_node())) in hosts:
            return []
        silent, moved = gather_fresh(
            lambda: [glance(partial(self.why_silent, node))],
            lambda: [None if active_node() == node else "it has just moved"],
        )
        if not (why := silent or moved):
            return []
        # Under its own name, --skip would excuse the only master that serves.
        host = None if active in client.skipped else active
        return [
            PeerCode.PEER_NOT_READY.finding(host, f"{active or node}, the active master, is not ready: {why}")
        ]

    def hand_over(self, turn: Turn) -> None:
        if not self._reboots:
            return
        client = self._client.without(turn.leaving)
        status = client.status()
        if len(status.nodes) > 1 and status.active_node(self.resource) == client.nodes[turn.host]:
            others = rank_successors(turn, [node.name for node in status.nodes], client.host_of)
            choices = [others.lasting, others.best_first]
            if unwanted := {node.name for node in client.skipped_nodes(status)}:
                choices = [
                    *([it for it in nodes if it not in unwanted] for nodes in choices),
                    others.best_first,
                ]
            move = plan_move(client, self.resource, choices, "hand-over")
            move.carry_out(turn, self.why_silent)

    def hold(self, turn: Turn) -> None:
        """By now standby keeps the master away. Lifted any sooner, the bans could let it move back."""
        self.restore(turn)

    def settle(self, turn: Turn) -> None:
        what = "the API at the cluster address to be ready"
        _await_steadily(turn, self._masters[turn.host], what, self.why_not_served)

    def leave_out(self, turn: Turn) -> None:
        self.restore(turn)

    def rebuild(self, host: str, record: Mapping[str, Any]) -> Change | None:
        return self._pacemaker.rebuild(host, record, hand_over=True)

    def why_not_served(self) -> str | None:
        try:
            return self.why_silent(self._client.status().active_node(self.resource))
        except Refused as nowhere:
            return str(nowhere)

    def why_silent(self, node: str) -> str | None:
        """On the node itself where we can reach it, and at the cluster address."""
        active = self._client.host_of(node) or node
        master = self._masters.get(active)
        looks: list[Look] = [partial(master.why_api_not_ready, self._floating)] if master else []
        if self._cluster_name:
            asked = master or self._masters[self.members[0]]
            looks.append(partial(glance, partial(asked.why_cluster_not_ready, self._cluster_name)))
        if looks:
            return next(filter(None, each(lambda look: look(), looks)), None)
        return f"fabroll cannot check the API on {active}. Name that host with --peers, or set cluster_vip"


def api_checks(survey: Survey, clusters: Sequence[Cluster]) -> dict[str, Look]:
    """For each host, the look at the API that it serves. A passive master never answers for itself."""
    known = facts.master_facts(survey)
    checks: dict[str, Look] = {host: Master(survey, host, it).why_api_not_ready for host, it in known.items()}
    for masters in (cluster for cluster in clusters if isinstance(cluster, ActivePassiveMasters)):
        checks |= dict.fromkeys(masters.members, masters.why_not_served)
    return checks


def _await_steadily(turn: Turn, master: Master, what: str, look: Look) -> None:
    stable_for = master.host.settings.stable_for
    turn.wait(what, steadily(look, stable_for), limit=master.host.settings.timeout + stable_for)
