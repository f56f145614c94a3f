"""`from fabroll.tasks import *` in a fabfile adds fabroll's tasks beside that file's own."""

from fabroll.cli.looking import facts, probe_local_host, show_inventory, wait_for_api
from fabroll.cli.pacemaker import detect_active, pcs_move, pcs_simulate, validate_pcs
from fabroll.cli.reporting import report
from fabroll.cli.rolling import reboot, restart_services, rolling_restart, unlock, validate

__all__ = [
    "detect_active",
    "facts",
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
]
