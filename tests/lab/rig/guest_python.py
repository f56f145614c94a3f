"""Lend a lab host the checkout and this interpreter, so that fabroll can run inside it.

The host's Debian may be older or newer than the machine, so the interpreter comes with the machine's own
loader and libraries. All but the checkout is mounted under one folder, clear of the host's own Python.
"""

import sys
import sysconfig
from pathlib import Path

from .machine import CHECKOUT

_HOME = Path("/opt/lab-python")
_PYTHON = _HOME / "bin/python"
_COMMANDS = ("fab", "invoke", "fabroll")


def read_only_mounts():
    """Pairs of a folder on the machine and its place in the host."""
    site_packages = _HOME / "lib/python{}.{}/site-packages".format(*sys.version_info)
    return [
        (CHECKOUT, CHECKOUT),  # An editable install refers to it by this path.
        (sys.base_prefix, _HOME / "base"),
        (_loader().parent, _HOME / "libraries"),
        (sysconfig.get_path("scripts"), _HOME / "scripts"),
        (sysconfig.get_path("purelib"), site_packages),
    ]


def install(disk):
    """Make a virtual environment of those mounts, and put its commands on the host's PATH."""
    interpreter = _HOME / "base" / Path(sys.executable).resolve().relative_to(Path(sys.base_prefix).resolve())
    loader = f"{_HOME}/libraries/{_loader().name} --library-path {_HOME}/base/lib:{_HOME}/libraries"
    disk.write(_HOME / "pyvenv.cfg", f"home = {interpreter.parent}\ninclude-system-site-packages = false\n")
    _write_wrapper(disk, _PYTHON, f"{loader} --argv0 {_PYTHON} {interpreter}")
    _write_wrapper(disk, "/usr/local/bin/lab-python", _PYTHON)
    for command in _COMMANDS:
        _write_wrapper(disk, f"/usr/local/bin/{command}", f"{_PYTHON} {_HOME}/scripts/{command}")


def _write_wrapper(disk, path, command):
    disk.write(path, f'#!/bin/sh\nexec {command} "$@"\n', 0o755)


def _loader():
    mapped = (Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    return next(path for path in mapped if path.name.startswith("ld-"))
