"""Every task, as one Invoke collection."""

from invoke.collection import Collection

from fabroll.cli import looking, pacemaker, reporting, rolling

ns = Collection(
    rolling.rolling_restart,
    rolling.reboot,
    rolling.restart_services,
    rolling.validate,
    pacemaker.validate_pcs,
    pacemaker.pcs_simulate,
    pacemaker.pcs_move,
    pacemaker.detect_active,
    looking.facts,
    looking.probe_local_host,
    looking.wait_for_api,
    looking.show_inventory,
    rolling.unlock,
    reporting.report,
)
