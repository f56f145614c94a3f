"""Readers of what Pacemaker's tools print. All but `read_file` are pure functions."""

from fabroll.clusters.pacemaker.reading.actions import Action, read_actions
from fabroll.clusters.pacemaker.reading.any_status import read_status
from fabroll.clusters.pacemaker.reading.source import read_file

__all__ = ["Action", "read_actions", "read_file", "read_status"]
