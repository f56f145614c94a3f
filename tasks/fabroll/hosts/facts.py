"""What is known of a host after one round trip."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from fabroll.hosts.boot import BOOT_PROBE, Boot, parse_boot
from fabroll.hosts.host import Host
from fabroll.hosts.systemd import IS_INIT
from fabroll.model.commands import Command, script
from fabroll.model.errors import HostError
from fabroll.model.findings import Code, Finding, Rule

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


_HEADING = "==fabroll== "
_AT_ONCE = 'printf %s "$(ask "$@")"'  # Or each heading and answer would be a packet of its own.


def ask_all(name: str, fragments: Mapping[str, str], *arguments: str) -> Command:
    """One script that prints each fragment's output under its key. One that fails prints nothing."""
    parts = (f"printf '\\n{_HEADING}{key}\\n'\n({code}\n) 2>/dev/null" for key, code in fragments.items())
    return script(name, "\n".join(("ask() {", *parts, "}", _AT_ONCE)), *arguments)


def answers(output: str) -> dict[str, str]:
    _, *parts = re.split(rf"^{_HEADING}(\S+)$", output, flags=re.MULTILINE)
    return {key: text.strip() for key, text in zip(parts[::2], parts[1::2], strict=True)}


class ToolCode(Code):
    TOOL_MISSING = Rule("Install it on the host.", waivable=False)


def check_client(host: str, facts: Facts) -> list[Finding]:
    if facts.tools & {"curl", "python3"}:
        return []
    return [ToolCode.TOOL_MISSING.finding(host, "it has neither curl nor python3 to probe with")]


def check_job_tools(host: str, facts: Facts) -> list[Finding]:
    missing = sorted({"systemd-run", "timeout"} - facts.tools)
    return [ToolCode.TOOL_MISSING.finding(host, f"it has no {tool}") for tool in missing]
