"""What fabroll knows of each host."""

from dataclasses import asdict, dataclass

from fabroll.clusters.openshift import Masters, master_facts
from fabroll.clusters.pacemaker import Pacemaker, node_name
from fabroll.hosts.survey import Survey
from fabroll.model.findings import Finding

PROBES = {**Masters.probes, **Pacemaker.probes}


@dataclass(frozen=True)
class HostFacts:
    hosts: dict[str, dict[str, object]]  # Every key is always there, with None for what is not known.
    findings: list[Finding]  # About the hosts that did not answer.


def describe_hosts(survey: Survey) -> HostFacts:
    return HostFacts(_describe(survey), survey.unreached)


def _describe(survey: Survey) -> dict[str, dict[str, object]]:
    masters = master_facts(survey)
    return {
        host: {
            **asdict(masters[host]),
            "fqdn": facts.fqdn,
            "addresses": list(facts.addresses),
            "boot_id": facts.boot.id if facts.boot else None,
            "kernel": facts.kernel or None,
            "root": facts.root,
            "pacemaker_node": node_name(facts),
        }
        for host in (entry.name for entry in survey.roster.targets)
        if (facts := survey.facts.get(host))
    }
