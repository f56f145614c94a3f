"""Where a site's lock is kept, and whether anyone holds it."""

from __future__ import annotations

from collections.abc import Sequence

from fabroll.hosts.lockfile import LockFile
from fabroll.hosts.parallel import each
from fabroll.model.checks import checked
from fabroll.model.cluster import LockStore
from fabroll.model.findings import Finding
from fabroll.roll.claim import Claim
from fabroll.roll.site import Site


def lock_stores(site: Site) -> list[LockStore]:
    """Sorted, so that of two runs that start together one gets them all."""
    in_clusters, files = _stores(site)
    return [*in_clusters, *files]


def stores_to_clear(site: Site) -> list[LockStore]:
    """With the files that a run on fewer hosts left where this one would not keep any."""
    seen = (host for host in site.survey.members if site.survey.probed(host, "lock"))
    files = (LockFile(site.survey.hosts[host], (host,)) for host in seen)
    return list({store.name: store for store in (*lock_stores(site), *files)}.values())


def check_lock(site: Site) -> list[Finding]:
    """Only the files that the survey saw are read, which spares a fleet a second login."""

    def obstacles(store: LockStore) -> Sequence[Finding]:
        return checked(lambda: [] if (held := store.read()) is None else [Claim.decode(held).as_obstacle()])

    in_clusters, files = _stores(site)
    present = (file for file in files if site.survey.probed(file.host.name, "lock"))
    return [finding for found in each(obstacles, [*in_clusters, *present]) for finding in found]


def _stores(site: Site) -> tuple[list[LockStore], list[LockFile]]:
    """The clusters' own, and a file on each host that none of those guards."""
    survey = site.survey
    in_clusters = [store for cluster in site.clusters for store in cluster.locks()]
    unguarded = set(survey.members).difference(*(store.guards for store in in_clusters))
    # By machine rather than by name, which another operator may spell differently.
    hosts = sorted(unguarded, key=lambda host: (survey.facts[host].machine, host))
    files = [LockFile(survey.hosts[host], (host,)) for host in hosts]
    return sorted(in_clusters, key=lambda store: store.name), files
