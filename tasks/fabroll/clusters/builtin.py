"""The kinds of cluster that fabroll knows."""

from collections.abc import Iterable

from fabroll.clusters.etcd import Etcd
from fabroll.clusters.generic import Generic
from fabroll.clusters.haproxy import HAProxy
from fabroll.clusters.kind import ClusterType
from fabroll.clusters.openshift import Masters
from fabroll.clusters.pacemaker.cluster import Pacemaker

# In the order of discovery: a kind can build on those before it.
BUILTIN: tuple[type[ClusterType], ...] = (Pacemaker, HAProxy, Etcd, Masters)


def cluster_types(own: Iterable[type[ClusterType]] = ()) -> list[type[ClusterType]]:
    """With a caller's own kinds. Generic is last, since it takes the hosts that the others leave."""
    return [*BUILTIN, *own, Generic]
