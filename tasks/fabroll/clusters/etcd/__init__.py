"""etcd: keep its quorum, hand its leadership over, and wait for each member to catch up."""

from fabroll.clusters.etcd.cluster import Etcd as Etcd
