"""Wait until hosts are ready, without restarting anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabroll.clusters.openshift import api_checks
from fabroll.extension.health import PeerCode, has_health_check, healthy_and_unreplaced
from fabroll.hosts.facts import check_client
from fabroll.hosts.parallel import each
from fabroll.hosts.survey import Survey
from fabroll.hosts.waiting import steadily, wait
from fabroll.model.cluster import Cluster
from fabroll.model.errors import WaitExpired
from fabroll.model.findings import Finding


@dataclass(frozen=True)
class Readiness:
    ready: list[str]
    findings: list[Finding]  # One for each of the others.


def await_readiness(survey: Survey, clusters: Sequence[Cluster]) -> Readiness:
    api = api_checks(survey, clusters)

    def await_one(name: str) -> list[Finding]:
        host, facts = survey.hosts[name], survey.facts[name]
        settings = host.settings
        if not settings.health_command and (missing := check_client(name, facts)):
            return missing
        look = healthy_and_unreplaced(host, facts) if has_health_check(settings) else api[name]
        try:
            wait(
                "it to be ready", steadily(look, settings.stable_for), settings.timeout + settings.stable_for
            )
        except WaitExpired as expiry:
            return [PeerCode.PEER_NOT_READY.finding(name, str(expiry), "See the service's log on the host.")]
        return []

    outcomes = dict(zip(survey.targets, each(await_one, survey.targets), strict=True))
    late = [finding for findings in outcomes.values() for finding in findings]
    return Readiness(
        [host for host, findings in outcomes.items() if not findings], [*survey.troubles.values(), *late]
    )
