"""OpenShift 3 masters."""

from fabroll.clusters.openshift.masters import Masters

__all__ = ["Masters"]
