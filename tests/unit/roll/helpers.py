"""Short ways to run a roll and to say how it ended."""

import pytest

from tests.simulation import Killed

LOCK_FILE = "/var/lib/fabroll.lock"
ONCE_EACH = {"m1": 1, "m2": 1, "m3": 1}
NEVER = {"m1": 0, "m2": 0, "m3": 0}


def reboot(world, hosts=None, **options):
    return world.roll(hosts, **{"mode": "system", "timeout": 30, **options})


def killed_at(world, kind, options=(), **fields):
    """Start a roll of reboots, and kill it at that event."""
    world.when(kind, lambda: setattr(world.process, "dead", True), **fields)
    with pytest.raises(Killed):
        reboot(world, **dict(options))


def ending(result):
    return result.exit_status, result.done, result.failed, result.untouched


def codes(result, severity="error"):
    return {finding.code for finding in result.findings if finding.severity == severity}


def journal_of(world):
    return max((world.state_home / "fabroll").iterdir())
