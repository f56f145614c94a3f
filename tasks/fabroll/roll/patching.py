"""The operator's own work on the hosts."""

from fabroll.hosts.host import Host
from fabroll.model import events
from fabroll.roll.gate import GatedTurn
from fabroll.steps.patch import patch


def patch_host(turn: GatedTurn, host: Host) -> None:
    assert host.settings.while_drained
    patch(turn, host, host.settings.while_drained)
    turn.emit(events.Patched(host.name))
    turn.undo_all()  # Only the patch's own files. Each cluster has a turn of its own.
