"""Pacemaker and Corosync. The rest of fabroll uses only what is listed here."""

from fabroll.clusters.pacemaker.client import status_on
from fabroll.clusters.pacemaker.cluster import DEFAULT_RESOURCE, RESOURCE, Pacemaker
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.health import Verdict, judge_status
from fabroll.clusters.pacemaker.membership import client_for, is_member, node_name
from fabroll.clusters.pacemaker.prediction import Simulator
from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.reading.normalise import read_file
from fabroll.clusters.pacemaker.reading.simulation import Action, Simulation, read_simulation
from fabroll.clusters.pacemaker.resources import Move, plan_move
from fabroll.clusters.pacemaker.status import Status

__all__ = [  # noqa: RUF022 (by user)
    # For types that build on Pacemaker
    "DEFAULT_RESOURCE", "RESOURCE", "Pacemaker", "PacemakerCode", "is_member", "plan_move",
    # For fabroll's own tasks
    "Action", "Move", "Simulation", "Simulator", "Status", "Verdict", "client_for", "judge_status",
    "node_name", "read_file", "read_simulation", "read_status", "status_on",
]  # fmt: skip
