"""Every process of the lab lives under one cgroup, so that none outlives it and no other is signalled."""

import functools
import os
from pathlib import Path

from .machine import NAME, LabError, eventually, mounts


@functools.cache
def _hierarchy():
    for path, filesystem in mounts():
        if filesystem == "cgroup2":
            return path
    raise LabError("no cgroup2 hierarchy is mounted")


def require_support():
    probe = _hierarchy() / f"{NAME}-probe-{os.getpid()}"
    probe.mkdir()
    can_kill = (probe / "cgroup.kill").exists()
    probe.rmdir()
    if not can_kill:
        raise LabError("cgroup.kill needs Linux 5.14 or later")


def group(*names) -> Path:
    return _hierarchy().joinpath(NAME, *names)


def joining(cgroup):
    """The prefix that runs a command in `cgroup`."""
    cgroup.mkdir(parents=True, exist_ok=True)
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(cgroup)]


def remove(cgroup):
    """Kill all that runs in `cgroup` and below it, and delete it."""
    if not cgroup.exists():
        return
    (cgroup / "cgroup.kill").write_text("1")
    eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), f"{cgroup} to empty")
    for directory, _, _ in os.walk(cgroup, topdown=False):
        Path(directory).rmdir()
