"""Pacemaker and Corosync. The rest of fabroll uses only what is listed here."""

from fabroll.clusters.pacemaker.client import status_on
from fabroll.clusters.pacemaker.cluster import (
    DEFAULT_RESOURCE,
    RESOURCE,
    Pacemaker,
    client_for,
    is_member,
    node_name,
)
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.health import Verdict, judge_status
from fabroll.clusters.pacemaker.prediction import Simulator
from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.reading.normalise import read_file
from fabroll.clusters.pacemaker.reading.simulation import Action, Simulation, read_simulation
from fabroll.clusters.pacemaker.resources import Move, plan_move
from fabroll.clusters.pacemaker.status import Status

__all__ = [
    "DEFAULT_RESOURCE",
    "RESOURCE",
    "Action",
    "Move",
    "Pacemaker",
    "PacemakerCode",
    "Simulation",
    "Simulator",
    "Status",
    "Verdict",
    "client_for",
    "is_member",
    "judge_status",
    "node_name",
    "plan_move",
    "read_file",
    "read_simulation",
    "read_status",
    "status_on",
]
