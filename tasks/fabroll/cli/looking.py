"""The tasks that look at hosts and inventories."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from fabroll.cli.definition import LOOKING, READINESS, WHO, Definition
from fabroll.cli.task import ClusterTask
from fabroll.inventory.description import describe
from fabroll.model.errors import Refused
from fabroll.model.findings import Finding, errors_in
from fabroll.output import answers
from fabroll.roll.request import Request
from fabroll.roll.topology import Topology
from fabroll.steps.facts import PROBES, HostFacts, describe_hosts
from fabroll.steps.probe_local_host import LocalHost, probe
from fabroll.steps.wait_for_api import Readiness, await_readiness


class _HasFindings(Protocol):
    @property
    def findings(self) -> Sequence[Finding]: ...


R = TypeVar("R", bound=_HasFindings)


def _unless_errors(result: R) -> R:
    if errors_in(result.findings):
        raise Refused.over(result.findings, result)
    return result


def _facts(request: Request) -> HostFacts:
    """Show each host's names, addresses, boot id, and OpenShift and Pacemaker facts."""
    return _unless_errors(describe_hosts(request.survey(PROBES)))


def _probe_local_host(request: Request) -> LocalHost:
    """Say whether one of the hosts is the machine that fabroll runs on."""
    return _unless_errors(probe(request.survey({})))


def _wait_for_api(request: Request) -> Readiness:
    """Wait until each host's API, or the health check that is given, says that it is ready."""
    topology = Topology.survey_for(request.with_flags(mode="services", only_if_needed=False))
    return _unless_errors(await_readiness(topology.survey, topology.clusters))


def _show_inventory(request: Request) -> dict[str, object]:
    """Show the groups, targets and settings as understood, and where each came from. Connects to nothing."""
    return describe(request.roster, request.registry.reader)


facts = ClusterTask(Definition("facts", _facts, answers.show_facts, LOOKING))
probe_local_host = ClusterTask(
    Definition("probe-local-host", _probe_local_host, answers.show_local_host, (*WHO, "mode"))
)
wait_for_api = ClusterTask(
    Definition("wait-for-api", _wait_for_api, answers.show_readiness, (*WHO, *READINESS))
)
show_inventory = ClusterTask(
    Definition("show-inventory", _show_inventory, answers.show_inventory, (*LOOKING, "mode", "load_balancer"))
)
