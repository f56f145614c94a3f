"""Where a topology's lock is kept, and whether anyone holds it."""

from collections.abc import Iterable, Iterator, Sequence

from fabroll.hosts.lockfile import LockFile
from fabroll.hosts.parallel import each
from fabroll.model.cluster import LockStore
from fabroll.model.errors import checked
from fabroll.model.findings import Finding
from fabroll.roll.lock_record import LockCode, LockRecord
from fabroll.roll.topology import Topology


def lock_stores(topology: Topology) -> list[LockStore]:
    """The clusters' own, and a file on each host that none of those guards. Sorted alike for every run."""
    in_clusters = _in_clusters(topology)
    unguarded = set(topology.survey.members).difference(*(store.guards for store in in_clusters))
    return [*in_clusters, *_files_on(topology, unguarded)]


def stores_to_read(topology: Topology) -> list[LockStore]:
    """Wherever any run may have left it. Only the files that the survey saw, which spares logins."""
    seen = [host for host in topology.survey.members if topology.survey.probed(host, "lock")]
    return list({it.name: it for it in (*_in_clusters(topology), *_files_on(topology, seen))}.values())


def check_lock(topology: Topology) -> list[Finding]:
    def obstacles(store: LockStore) -> Sequence[Finding]:
        return checked(
            lambda: [] if (held := store.read()) is None else [LockRecord.decode(held).as_obstacle()]
        )

    found = each(obstacles, stores_to_read(topology))
    return [*(finding for findings in found for finding in findings), *_check_quorums(topology)]


def _check_quorums(topology: Topology) -> Iterator[Finding]:
    """Two runs that name different members of one quorum must meet in some lock."""
    for cluster in topology.clusters:
        others = ", ".join(sorted(set(cluster.quorum_members).difference(topology.survey.members)))
        if others and not cluster.locks():
            message = f"{cluster.name} cannot hold the lock, and these members of it are not locked: {others}"
            yield LockCode.QUORUM_NOT_LOCKED.finding(None, message)


def _in_clusters(topology: Topology) -> list[LockStore]:
    return sorted((store for it in topology.clusters for store in it.locks()), key=lambda store: store.name)


def _files_on(topology: Topology, hosts: Iterable[str]) -> list[LockStore]:
    survey = topology.survey
    # By machine rather than by name, which another operator may spell differently.
    in_order = sorted(hosts, key=lambda host: (survey.facts[host].machine, host))
    return [LockFile(survey.hosts[host], (host,)) for host in in_order]
