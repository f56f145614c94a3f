"""The sets of resources that a Pacemaker lab can run. Each has `virtual-ip` at the cluster address."""

from collections.abc import Callable
from dataclasses import dataclass

from ..addresses import VIRTUAL_IPS
from ..software.cib import Cib, clone, group, operation, primitive


@dataclass(frozen=True)
class ResourceSet:
    configure: Callable[[Cib], None]
    # Where no resource answers HTTP, nginx runs on every node to show who holds the cluster address.
    nginx_starts_at_boot: bool = False


def virtual_ip(name="virtual-ip", address=VIRTUAL_IPS[0]):
    return primitive(name, "ocf:heartbeat:IPaddr2", ip=address, cidr_netmask="24")


def monitors_of_both_roles(cib):
    return operation("monitor", "3s", role=cib.promoted), operation("monitor", "4s", role=cib.unpromoted)


def _openshift(cib):
    cib.add(group("masters", virtual_ip(), primitive("master", "systemd:origin-master")))


def _plain(cib):
    cib.add(group("site", virtual_ip(), primitive("web", "systemd:nginx")))


def _clone(cib):
    cib.add(clone(primitive("web", "systemd:nginx")), virtual_ip())
    cib.colocate("virtual-ip", "web-clone")


def _promotable(cib):
    stateful = primitive("stateful", "ocf:pacemaker:Stateful", *monitors_of_both_roles(cib))
    cib.add(clone(stateful, promotable="true"), virtual_ip())
    cib.colocate("virtual-ip", "stateful-clone", role=cib.promoted)


def _three_groups(cib):
    address_names = ("virtual-ip", "virtual-ip2", "virtual-ip3")
    for number, (name, address) in enumerate(zip(address_names, VIRTUAL_IPS, strict=True), 1):
        application = primitive(f"app{number}", "ocf:pacemaker:Dummy")
        cib.add(group(f"group{number}", virtual_ip(name, address), application))


RESOURCE_SETS = {
    "openshift": ResourceSet(_openshift),
    "plain": ResourceSet(_plain),
    "clone": ResourceSet(_clone),
    "promotable": ResourceSet(_promotable, nginx_starts_at_boot=True),
    "groups": ResourceSet(_three_groups, nginx_starts_at_boot=True),
}
