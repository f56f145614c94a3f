"""Any service: hosts that fabroll knows only through the operator's own checks and commands."""

from fabroll.clusters.generic.cluster import Generic as Generic
