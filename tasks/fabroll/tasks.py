"""`from fabroll.tasks import *` in a fabfile adds fabroll's tasks beside that file's own."""

from fabroll.cli.reporting import report
from fabroll.cli.rolling import reboot, restart_services, rolling_restart, unlock, validate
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
