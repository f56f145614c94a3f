"""Hosts by the hundred: each is one sshd with an address, a name and a host key, but no systemd.

They can be read from and nothing more. They share one read-only disk, and have process namespaces of
their own, so that a stray command cannot reach the machine's init.
"""

import socket
import uuid
from ipaddress import IPv4Interface

from . import cgroups, credentials, network, workstation
from .addresses import full_name, hosts_lines
from .disk import Disk
from .machine import eventually, execute

_WORKSTATION = IPv4Interface("10.77.4.1/22")

_BOOT = """
root=$1 own=$1/identities/$2
echo "$3" >/proc/sys/kernel/hostname
mount --bind --options ro "$root" "$root"
mount --types proc proc "$root/proc"
mount --types tmpfs tmpfs "$root/tmp"  # Ansible unpacks its modules there.
for path in "$root/proc/sys" "$root/proc/sysrq-trigger"; do
    [ ! -e "$path" ] || mount --bind --options ro "$path" "$path"
done
mount --bind "$own/boot_id" "$root/proc/sys/kernel/random/boot_id"
mount --bind "$own/machine-id" "$root/etc/machine-id"
exec setpriv --bounding-set=-sys_boot,-sys_admin chroot "$root" /usr/sbin/sshd -D -h "/identities/$2/key" \
    -o PidFile=none
"""
_IN_BACKGROUND = ("sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh")


def start(count, image):
    addresses = {f"h{number:03}": str(_WORKSTATION.ip + number) for number in range(1, count + 1)}
    disk = Disk("light", image)
    disk.install_system(f"127.0.0.1 localhost\n{hosts_lines(addresses)}")
    disk.path("/run/sshd").mkdir(parents=True, exist_ok=True)
    network.add_workstation_address(_WORKSTATION)
    for name, address in addresses.items():
        _start_one(disk, name, address)
    workstation.add_names(hosts_lines(addresses))
    with network.client_thread(lambda _stop: _wait_for_sshd(addresses.values())):
        return [full_name(name) for name in addresses]


def _start_one(disk, name, address):
    disk.write(f"/identities/{name}/boot_id", f"{uuid.uuid4()}\n")
    disk.write(f"/identities/{name}/machine-id", f"{uuid.uuid4().hex}\n")
    credentials.create_host_key(disk.path(f"/identities/{name}/key"), name, address)
    network.attach(name, address, prefix=_WORKSTATION.network.prefixlen)
    execute(
        *cgroups.joining(cgroups.group("light")),
        *_IN_BACKGROUND,
        *network.entering(name),
        *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork"),
        *("sh", "-ec", _BOOT, "sh", disk.root, name, full_name(name)),
    )


def _wait_for_sshd(addresses):
    for address in addresses:
        eventually(lambda address=address: _listens(address), f"sshd at {address}")


def _listens(address):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address, 22)) == 0
