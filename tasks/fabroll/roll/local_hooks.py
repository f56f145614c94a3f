"""--before-host and --after-host, which run on the operator's machine."""

import os
import subprocess
import tempfile

from fabroll.hosts.hooks import call_hook
from fabroll.inventory.settings import flag_for
from fabroll.inventory.values import Hook
from fabroll.model.errors import Failed
from fabroll.roll.turn import ClusterTurn


def run_local_hook(turn: ClusterTurn, setting: str, hook: Hook | None, outcome: str = "") -> None:
    if callable(hook):
        call_hook(setting, hook, turn.host)
    elif hook:
        _run(turn, flag_for(setting), hook, outcome)


def _run(turn: ClusterTurn, flag: str, command: str, outcome: str) -> None:
    settings = turn.target.settings
    told = {"FABROLL_HOST": turn.host, "FABROLL_MODE": settings.mode, "FABROLL_OUTCOME": outcome}
    # A file rather than a pipe, which a child left in the background would keep open.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            status = subprocess.call(
                command,
                shell=True,
                env=os.environ | told,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=settings.timeout,
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"{flag} did not end within {settings.timeout:g}s") from None
        finally:
            log.seek(0)
            if said := log.read().rstrip():
                turn.note(said)
    if status:
        raise Failed(f"{flag} failed with exit status {status}")
