"""The units of an OpenShift Origin master, around a stand-in for its API."""

from .. import credentials
from ..traffic import Service

SERVICE = Service(8443, uses_tls=True)
_PROGRAM = "/usr/local/bin/master-api"


def install(disk):
    """Install the units of every topology, as the real packages do, and enable none."""
    disk.install_program("master_api.py", _PROGRAM)
    disk.write("/etc/master-api.pem", credentials.API.key.read_text() + credentials.API.crt.read_text())
    disk.add_service("origin-master", _PROGRAM)
    disk.add_service("origin-master-api", _PROGRAM)
    disk.add_service("origin-master-controllers", "/bin/sleep infinity")
