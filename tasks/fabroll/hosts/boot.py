"""Which boot of which machine answers."""

import re
import subprocess
from dataclasses import dataclass

from fabroll.hosts.host import Host
from fabroll.model.commands import script
from fabroll.model.errors import HostError

_BOOT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

BOOT_PROBE = """\
read -r id </proc/sys/kernel/random/boot_id; echo "id=$id"
read -r stat </proc/1/stat; set -- ${stat##*) }; echo "init=${20}"
read -r machine </etc/machine-id; echo "machine=$machine"
read -r nodename </proc/sys/kernel/hostname; echo "nodename=$nodename"
read -r kernel </proc/sys/kernel/osrelease; echo "kernel=$kernel"\
"""


@dataclass(frozen=True)
class Boot:
    id: str
    init_started: str  # In clock ticks. A container may share its boot id with the kernel's other users.
    machine_id: str
    nodename: str
    kernel: str

    def is_same_boot(self, other: "Boot") -> bool:
        starts = {self.init_started, other.init_started} - {""}
        return self.id == other.id and len(starts) <= 1

    def is_same_machine(self, other: "Boot") -> bool:
        """Either will do: a stateless host makes a new machine id at each boot, and DHCP may rename one."""
        return self.nodename == other.nodename or "" != self.machine_id == other.machine_id


def parse_boot(text: str) -> Boot | None:
    """None unless the boot id is well formed: a dying host prints all sorts of things."""
    values = dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))
    if not _BOOT_ID.fullmatch(values.get("id", "")):
        return None
    init = values.get("init", "")
    rest = (values.get(key, "") for key in ("machine", "nodename", "kernel"))
    return Boot(values["id"], init if init.isdigit() else "", *rest)


def read_boot(host: Host) -> Boot:
    said = host.read(script("boot", BOOT_PROBE), limit=10)
    if (boot := parse_boot(said)) is None:
        raise HostError(host.name, f"it gave no well-formed boot id, but {said.strip()[:80]!r}")
    return boot


def own_boot() -> Boot | None:
    """The boot that fabroll itself runs in. None on a system without boot ids, which no target can be."""
    return parse_boot(subprocess.run(script("boot", BOOT_PROBE), capture_output=True, text=True).stdout)
