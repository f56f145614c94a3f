"""Readers of what Pacemaker's tools print. All but `read_file` are pure functions."""

from fabroll.clusters.pacemaker.reading.actions import Action
from fabroll.clusters.pacemaker.reading.any_status import read_status
from fabroll.clusters.pacemaker.reading.simulation import Simulation, read_actions, read_simulation
from fabroll.clusters.pacemaker.reading.source import read_file

__all__ = ["Action", "Simulation", "read_actions", "read_file", "read_simulation", "read_status"]
