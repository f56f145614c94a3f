"""Whether this machine can run the lab, after installing what it lacks."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import cgroups
from .machine import LabError, announce, exclusive, execute

_PACKAGE_OF_PROGRAM = {
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "openssl": "openssl",
    "ssh": "openssh-client",
    "systemd-nspawn": "systemd-container",
}
_DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


@functools.cache
def why_unavailable() -> str | None:
    """The reason that the lab cannot run here, or None if it can."""
    if sys.platform != "linux":
        return "the lab needs Linux"
    if os.geteuid() != 0:
        return "the lab needs root"
    try:
        cgroups.require_support()
        execute("unshare", "--mount", "--net", "--pid", "--fork", "true")
        _install_missing_packages()
    except (LabError, OSError, subprocess.TimeoutExpired) as error:
        return f"the lab cannot be set up: {error}"
    return None


def _install_missing_packages():
    with exclusive("install"):
        missing = [package for program, package in _PACKAGE_OF_PROGRAM.items() if not shutil.which(program)]
        if not _DEBIAN_KEYRING.exists():
            missing.append("debian-archive-keyring")
        if not missing:
            return
        if not shutil.which("apt-get"):
            raise LabError(f"there is no apt-get to install {', '.join(missing)}")
        announce(f"installing {', '.join(missing)}")
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        # One unreachable source fails the update, though the others may have all that is needed.
        execute("apt-get", "update", check=False, timeout=600)
        execute("apt-get", "install", "--yes", "--no-install-recommends", *missing, env=env, timeout=900)
