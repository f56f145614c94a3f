"""OpenShift 3 masters. The rest of fabroll uses only what is listed here."""

from fabroll.clusters.openshift.cluster import ActivePassiveMasters, Masters, api_checks
from fabroll.clusters.openshift.facts import master_facts

__all__ = ["ActivePassiveMasters", "Masters", "api_checks", "master_facts"]
