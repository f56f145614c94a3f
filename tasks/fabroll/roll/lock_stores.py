"""Where a site's lock is kept, and whether anyone holds it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fabroll.hosts.lockfile import LockFile
from fabroll.hosts.parallel import each
from fabroll.model.checks import checked
from fabroll.model.cluster import LockStore
from fabroll.model.findings import Finding
from fabroll.roll.claim import Claim
from fabroll.roll.site import Site


def lock_stores(site: Site) -> list[LockStore]:
    """The clusters' own, and a file on each host that none of those guards. Sorted alike for every run."""
    in_clusters = _in_clusters(site)
    unguarded = set(site.survey.members).difference(*(store.guards for store in in_clusters))
    return [*in_clusters, *_files_on(site, unguarded)]


def stores_to_read(site: Site) -> list[LockStore]:
    """Wherever any run may have left it. Only the files that the survey saw, which spares logins."""
    seen = [host for host in site.survey.members if site.survey.probed(host, "lock")]
    return list({store.name: store for store in (*_in_clusters(site), *_files_on(site, seen))}.values())


def check_lock(site: Site) -> list[Finding]:
    def obstacles(store: LockStore) -> Sequence[Finding]:
        return checked(lambda: [] if (held := store.read()) is None else [Claim.decode(held).as_obstacle()])

    return [finding for found in each(obstacles, stores_to_read(site)) for finding in found]


def _in_clusters(site: Site) -> list[LockStore]:
    return sorted((store for cluster in site.clusters for store in cluster.locks()), key=lambda it: it.name)


def _files_on(site: Site, hosts: Iterable[str]) -> list[LockStore]:
    survey = site.survey
    # By machine rather than by name, which another operator may spell differently.
    in_order = sorted(hosts, key=lambda host: (survey.facts[host].machine, host))
    return [LockFile(survey.hosts[host], (host,)) for host in in_order]
