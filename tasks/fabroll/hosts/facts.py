"""What is known of a host after one round trip."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from fabroll.hosts.boot import BOOT_PROBE, Boot, parse_boot
from fabroll.hosts.host import Host
from fabroll.hosts.sections import answers, ask_all
from fabroll.hosts.systemd import IS_INIT
from fabroll.model.errors import HostError

_TOOLS = "curl python3 systemd-run timeout"
_PROBES = {
    "uid": "id -u",
    "boot": BOOT_PROBE,
    "fqdn": "timeout 3 hostname -f",
    "addresses": "ip -o addr show scope global || hostname -I",
    "route": "ip -o route get 192.0.2.1",  # Sends nothing: it only asks which address is the default.
    "systemd": f"{IS_INIT} && echo yes",
    "container": "[ -s /run/systemd/container ] && echo yes",
    "tools": f'for tool in {_TOOLS}; do command -v "$tool" >/dev/null && echo "$tool"; done',
}


@dataclass(frozen=True)
class Facts:
    root: bool
    boot: Boot | None
    fqdn: str
    addresses: tuple[str, ...]  # The default one first. A virtual IP that it holds now is among them.
    systemd: bool
    container: bool
    tools: frozenset[str]
    probed: Mapping[str, str] = field(repr=False)  # The answer to each cluster type's probes, by key.

    @property
    def kernel(self) -> str:
        return self.boot.kernel if self.boot else ""

    @property
    def machine(self) -> str:
        """An identity that outlasts a reboot."""
        return (self.boot.machine_id or self.boot.nodename) if self.boot else self.fqdn

    @property
    def names(self) -> frozenset[str]:
        """Every name and address that it knows itself by."""
        nodename = self.boot.nodename if self.boot else ""
        return frozenset({self.fqdn, nodename, self.fqdn.partition(".")[0], *self.addresses} - {""})


def gather_facts(host: Host, probes: Mapping[str, str], *, root: bool = True) -> Facts:
    found = answers(host.read(ask_all("facts", {**probes, **_PROBES}), root=root))
    if not found.get("uid", "").isdigit():
        raise HostError(host.name, "its shell did not run the survey")
    return parse_facts(found)


def parse_facts(found: Mapping[str, str]) -> Facts:
    boot = parse_boot(found.get("boot", ""))
    listed = found.get("addresses", "")
    addresses = re.findall(r"\binet6? ([0-9a-f.:]+)", listed) or listed.split()
    default = re.findall(r"\bsrc (\S+)", found.get("route", ""))
    return Facts(
        root=found.get("uid") == "0",
        boot=boot,
        fqdn=found.get("fqdn") or (boot.nodename if boot else ""),
        addresses=tuple(dict.fromkeys([*default, *addresses])),
        systemd=bool(found.get("systemd")),
        container=bool(found.get("container")),
        tools=frozenset(found.get("tools", "").split()),
        probed=found,
    )
