"""Restart or reboot the hosts of a highly available cluster, one at a time."""

from fabroll.cli.collection import ns
from fabroll.cli.reporting import report
from fabroll.cli.rolling import out_of_service, reboot, restart_services, rolling_restart, unlock, validate
from fabroll.cli.standalone import (
    detect_active,
    facts,
    pcs_move,
    pcs_simulate,
    probe_local_host,
    show_inventory,
    validate_pcs,
    wait_for_api,
)
from fabroll.extension.cluster_type import ClusterType
from fabroll.hosts.hooks import with_connection
from fabroll.hosts.survey import Survey
from fabroll.inventory.settings import Setting
from fabroll.model.changes import Change
from fabroll.model.cluster import Forecast, Standing, Turn
from fabroll.model.errors import FabrollError, Interrupted, Refused, Stopped, UsageError
from fabroll.model.findings import Code, Finding, Rule
from fabroll.roll.progress import RollResult
from fabroll.steps.pacemaker import judge_pcs_status

__all__ = [
    "Change",
    "ClusterType",
    "Code",
    "FabrollError",
    "Finding",
    "Forecast",
    "Interrupted",
    "Refused",
    "RollResult",
    "Rule",
    "Setting",
    "Standing",
    "Stopped",
    "Survey",
    "Turn",
    "UsageError",
    "detect_active",
    "facts",
    "judge_pcs_status",
    "ns",
    "out_of_service",
    "pcs_move",
    "pcs_simulate",
    "probe_local_host",
    "reboot",
    "report",
    "restart_services",
    "rolling_restart",
    "show_inventory",
    "unlock",
    "validate",
    "validate_pcs",
    "wait_for_api",
    "with_connection",
]
