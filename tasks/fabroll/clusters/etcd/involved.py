"""The etcd clusters that a run would take a member from."""

from collections import Counter
from collections.abc import Sequence

from fabroll.clusters.etcd.client import Client
from fabroll.clusters.etcd.discovery import Found, Stray, sort_into_clusters
from fabroll.clusters.etcd.layouts import parse_layouts
from fabroll.clusters.etcd.membership import Membership
from fabroll.extension import Survey, hosts_by_place, places_of


def find_involved(survey: Survey) -> tuple[dict[str, Membership], list[Stray]]:
    """The clusters by name, and the installations to be restarted that belong to none."""
    clients = [
        Client(survey.hosts[host], survey.facts[host], layout)
        for host in survey.members
        for layout in parse_layouts(survey.probed(host, "etcd"))
    ]
    targets = set(survey.targets)
    restarted = {client for client in clients if client.host.name in targets and client.goes_down}
    if not restarted and not (clients and survey.settings.reboots):
        return {}, []
    clusters, strays = sort_into_clusters(clients)
    host_at = hosts_by_place({host: places_of(survey, host) for host in survey.hosts})

    def is_involved(one: Found) -> bool:
        """Also by a member that only its peers know of, as in a container with its own network."""
        hosts = map(Membership(one, host_at).host_of, one.members)
        rebooted = survey.settings.reboots and targets.intersection(hosts)
        return bool(rebooted or restarted.intersection(one.clients.values()))

    involved = list(filter(is_involved, clusters))
    names = ["etcd"] if len(involved) == 1 else _tell_apart(involved)
    memberships = {name: Membership(one, host_at) for name, one in zip(names, involved, strict=True)}
    return memberships, [stray for stray in strays if stray.client in restarted]


def _tell_apart(clusters: Sequence[Found]) -> list[str]:
    ids = Counter(cluster.cluster_id for cluster in clusters)
    hosts = (min(client.host.name for client in cluster.clients.values()) for cluster in clusters)
    return [
        f"etcd {cluster.cluster_id:x}" + (f" on {host}" if ids[cluster.cluster_id] > 1 else "")
        for cluster, host in zip(clusters, hosts, strict=True)
    ]
