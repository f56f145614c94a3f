"""Wait until hosts are ready, without restarting anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fabroll.clusters.openshift import api
from fabroll.clusters.openshift.active_passive import ActivePassiveMasters
from fabroll.clusters.openshift.facts import MasterFacts, master_facts
from fabroll.extension.health import has_health_check, healthy_and_unreplaced
from fabroll.extension.peers import PeerCode
from fabroll.hosts.facts import check_client
from fabroll.hosts.parallel import each
from fabroll.hosts.survey import Survey
from fabroll.hosts.waiting import steadily, wait
from fabroll.model.cluster import Cluster, Look
from fabroll.model.errors import WaitExpired
from fabroll.model.findings import Finding


@dataclass(frozen=True)
class Readiness:
    ready: list[str]
    findings: list[Finding]  # One for each of the others.


def await_readiness(survey: Survey, clusters: Sequence[Cluster]) -> Readiness:
    masters = master_facts(survey)

    def await_one(name: str) -> list[Finding]:
        settings = survey.hosts[name].settings
        if not settings.health_command and (missing := check_client(name, survey.facts[name])):
            return missing
        look = steadily(_readiness(survey, clusters, name, masters[name]), settings.stable_for)
        try:
            wait("it to be ready", look, settings.timeout + settings.stable_for)
        except WaitExpired as expiry:
            return [PeerCode.PEER_NOT_READY.finding(name, str(expiry), "See the service's log on the host.")]
        return []

    outcomes = dict(zip(survey.targets, each(await_one, survey.targets), strict=True))
    late = [finding for findings in outcomes.values() for finding in findings]
    return Readiness(
        [host for host, findings in outcomes.items() if not findings], [*survey.troubles.values(), *late]
    )


def _readiness(survey: Survey, clusters: Sequence[Cluster], name: str, master: MasterFacts) -> Look:
    host, facts = survey.hosts[name], survey.facts[name]
    if has_health_check(host.settings):
        return healthy_and_unreplaced(host, facts)
    for cluster in clusters:
        if isinstance(cluster, ActivePassiveMasters) and name in cluster.members:
            return cluster.why_not_served  # A passive master never answers for itself.
    return partial(api.why_not_ready, host, facts, master)
