"""Which hosts depend on each other."""

from collections.abc import Iterable, Sequence

from fabroll.model.cluster import Cluster


def independent_groups(hosts: Sequence[str], clusters: Iterable[Cluster]) -> list[list[str]]:
    """Split the hosts so that no cluster spans two groups. Those in no cluster form one group."""
    group_of: dict[str, set[str]] = {}
    for cluster in clusters:
        touched = {id(group_of[host]): group_of[host] for host in cluster.members if host in group_of}
        merged = set(cluster.members).union(*touched.values())
        group_of.update(dict.fromkeys(merged, merged))
    groups: dict[int, list[str]] = {}
    for host in hosts:
        groups.setdefault(id(group_of.get(host)), []).append(host)
    return list(groups.values())
