"""The tasks that only look at a Pacemaker cluster: validate-pcs, detect-active and pcs-simulate."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabroll.clusters.pacemaker import (
    DEFAULT_RESOURCE,
    RESOURCE,
    Simulation,
    Simulator,
    Status,
    Verdict,
    client_for,
    judge_status,
    node_name,
    read_file,
    read_status,
    status_on,
)
from fabroll.hosts.host import Host, first_answer
from fabroll.hosts.local import LocalShell
from fabroll.hosts.survey import Survey
from fabroll.inventory.roster import Entry, Login
from fabroll.inventory.settings import Settings
from fabroll.inventory.values import names
from fabroll.model.errors import HostError
from fabroll.model.findings import Finding

_HERE = "this machine"


@dataclass(frozen=True)
class Placement:
    resource: str
    active: str | None  # The host, or the node's name if it is not among them. None for a plain clone.
    nodes: list[str]  # Every node that runs it, in any role.
    passive: list[str]


@dataclass(frozen=True)
class Prediction:
    simulation: Simulation
    findings: Sequence[Finding] = ()  # What would keep a roll from taking the node.

    def to_json(self) -> dict[str, object]:
        return {**self.simulation.to_json(), "findings": list(self.findings)}


def judge_pcs_status(status: str, masters: str | Sequence[str] = ()) -> Verdict:
    """A pure function of what pcs, crmsh or crm_mon printed, and the nodes that must be online members."""
    return judge_status(read_status(status), names(masters) if isinstance(masters, str) else masters)


def judge_file(path: str, masters: Sequence[str]) -> Verdict:
    return judge_pcs_status(read_file(path), masters)


def judge_hosts(survey: Survey) -> Verdict:
    troubles = tuple(survey.troubles.values())
    if not survey.members:
        return _unread(troubles)
    try:
        status = client_for(survey, survey.members).status()
    except HostError as error:
        return _unread((*troubles, error.finding))
    verdict = judge_status(status, [_node_of(survey, host, status) for host in survey.members])
    return Verdict(status, (*troubles, *verdict.findings))


def judge_this_machine(settings: Settings) -> Verdict:
    """As we are, which is enough in the group haclient, and then through sudo."""
    entry = Entry(_HERE, Login(_HERE, local=True), settings)
    ways = [Host(entry, LocalShell(_HERE, become=become)) for become in (False, True)]
    try:
        return judge_status(first_answer(ways, status_on))
    except HostError as error:
        return _unread((error.finding,))


def find_active(survey: Survey) -> Placement:
    """By Pacemaker's word. A passive host's systemd may say anything, so it is not asked."""
    resource = survey.settings[RESOURCE] or DEFAULT_RESOURCE
    status = client_for(survey, survey.members).status()
    nodes = sorted(status.members_running(status.require_instances(resource)))
    host_of = {_node_of(survey, host, status): host for host in survey.members}
    if nodes and status.clone_around(resource) and not status.is_promotable(resource):
        return Placement(resource, None, nodes, [host for node, host in host_of.items() if node not in nodes])
    active = status.active_node(resource)
    passive = [host for node, host in host_of.items() if node != active]
    return Placement(resource, host_of.get(active, active), nodes, passive)


def simulate_standby(survey: Survey, name: str) -> Prediction:
    """Standby stands for leaving: `--node-down` would hide what has nowhere to go."""
    client = client_for(survey, survey.members)
    with Simulator(client, client.snapshot().cib) as simulator:
        before = simulator.start
        predicted = simulator.drain(before, [client.named_node(before.status, name)])
    after = predicted.after
    simulation = Simulation(before.status, after.actions, after.executed, after.status)
    return Prediction(simulation, client.by_host(predicted.findings))


def _node_of(survey: Survey, host: str, status: Status) -> str:
    facts = survey.facts[host]
    named = (node.name for node in status.nodes if node.name == host or node.name in facts.names)
    return node_name(facts) or next(named, host)


def _unread(findings: tuple[Finding, ...]) -> Verdict:
    return Verdict(Status(nodes=()), findings)
