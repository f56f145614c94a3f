"""What services mode restarts on a host."""

from collections.abc import Iterable

from fabroll.model.cluster import Cluster, Service
from fabroll.model.findings import Code, Finding, Rule


class ServicesCode(Code):
    NOTHING_TO_RESTART = Rule(
        "Say what to restart with --units or --resource, or reboot with --mode system.", waivable=False
    )


def services_of(host: str, clusters: Iterable[Cluster]) -> list[Service]:
    return [service for cluster in clusters for service in cluster.services(host)]


def check_services(host: str, clusters: Iterable[Cluster]) -> list[Finding]:
    if services_of(host, clusters):
        return []
    return [ServicesCode.NOTHING_TO_RESTART.finding(host, "nothing is known to restart on it")]
