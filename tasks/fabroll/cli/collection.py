"""Every task, as one Invoke collection."""

from invoke.collection import Collection

from fabroll.cli import reporting, rolling, standalone

ns = Collection(
    rolling.rolling_restart,
    rolling.reboot,
    rolling.restart_services,
    rolling.validate,
    standalone.validate_pcs,
    standalone.pcs_simulate,
    standalone.pcs_move,
    standalone.detect_active,
    standalone.facts,
    standalone.probe_local_host,
    standalone.wait_for_api,
    standalone.show_inventory,
    rolling.unlock,
    reporting.report,
)
