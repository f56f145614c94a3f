"""Sorting the hosts' etcd installations into clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fabroll.clusters.etcd.answers import Member
from fabroll.clusters.etcd.client import Client
from fabroll.extension import HostError, each, http


@dataclass
class Found:
    """A cluster, and our hosts' installations that are its members."""

    cluster_id: int
    members: Sequence[Member]
    clients: dict[int, Client] = field(default_factory=dict)  # By member id.


@dataclass(frozen=True)
class Stray:
    """An installation that does not answer, and that no cluster lists."""

    client: Client
    reason: str


def sort_into_clusters(clients: Sequence[Client]) -> tuple[list[Found], list[Stray]]:
    clusters: list[Found] = []
    silent = []
    for client, answer in zip(clients, each(_introduce, clients), strict=True):
        if isinstance(answer, str):
            silent.append(Stray(client, answer))
            continue
        member_id, found = answer
        # Clusters that were set up from the same localhost defaults have the same id, and one member.
        alike = (
            one for one in clusters if one.cluster_id == found.cluster_id and member_id not in one.clients
        )
        if (cluster := next(alike, None)) is None:
            clusters.append(cluster := found)
        cluster.members = cluster.members or found.members
        cluster.clients[member_id] = client
    for cluster in clusters:
        if not cluster.members:  # Only learners answered, and they do not list the members.
            silent += (Stray(client, "it is a learner") for client in cluster.clients.values())
    clusters = [cluster for cluster in clusters if cluster.members]
    return clusters, [stray for stray in silent if not _place(stray.client, clusters)]


def _introduce(client: Client) -> tuple[int, Found] | str:
    url = client.layout.client_url
    try:
        status = client.status(url)
        return status.member_id, Found(status.cluster_id, [] if status.is_learner else client.members(url))
    except HostError as error:
        return error.finding.message


def _place(client: Client, clusters: list[Found]) -> bool:
    """A stopped member cannot tell its cluster's id, but the cluster lists its peer URL."""
    if any(_claim(cluster, client) for cluster in clusters):
        return True
    for url in _guess_fellows(client):
        try:
            cluster = Found(client.status(url).cluster_id, client.members(url))
        except HostError:
            continue
        if _claim(cluster, client):
            clusters.append(cluster)
            return True
    return False


def _claim(cluster: Found, client: Client) -> bool:
    for member in cluster.members:
        if member.id not in cluster.clients and client.layout.peer_urls & set(member.peer_urls):
            cluster.clients[member.id] = client
            return True
    return False


def _guess_fellows(client: Client) -> Iterator[str]:
    """The members that it began with, supposing that they serve clients as it does."""
    own = urlsplit(client.layout.client_url)
    for peer_url in client.layout.first_peers:
        if peer_url not in client.layout.peer_urls and (host := urlsplit(peer_url).hostname):
            yield f"{own.scheme}://{http.bracketed(host)}:{own.port or 2379}"
