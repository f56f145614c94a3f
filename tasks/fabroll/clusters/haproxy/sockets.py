"""Choosing the sockets through which a host's HAProxy processes are driven."""

import re
from dataclasses import dataclass, field

from fabroll.clusters.haproxy import wire
from fabroll.clusters.haproxy.balancer import Balancer
from fabroll.clusters.haproxy.codes import HAProxyCode
from fabroll.clusters.haproxy.config import Config
from fabroll.extension import Finding, Host, HostError, Setting, ToolCode, values

SOCKET = Setting[str | None](
    "haproxy_socket",
    values.text,
    "The path of HAProxy's admin socket (default: the one that its configuration names).",
    default=None,
)

# With no server named, `set server` changes nothing, and every version checks the level first.
_INTRODUCTION = "show info;set server"
_ADMIN_IS_TOLD = "Require 'backend/server'"
_USUAL_SOCKET = "/var/lib/haproxy/stats"


@dataclass
class Access:
    balancers: list[Balancer] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def gain_access(host: Host, tool: str, configs: list[Config]) -> Access:
    """One balancer for each process. Under `nbproc`, each has its own idea of the servers."""
    if not configs:
        return Access([], [HAProxyCode.HAPROXY_UNREADABLE.finding(host.name, "HAProxy is not running")])
    if tool not in wire.TOOL_NAMES:
        message = f"it has none of {', '.join(wire.TOOL_NAMES)} to speak to HAProxy with"
        return Access([], [ToolCode.TOOL_MISSING.finding(host.name, message)])
    access = Access()
    if chosen := host.settings[SOCKET]:
        config = next((config for config in configs if chosen in config.sockets), configs[0])
        _add_instance(access, host, tool, config, [chosen])
    else:
        for config in configs:
            _add_instance(access, host, tool, config, config.sockets)
    return access


def _add_instance(access: Access, host: Host, tool: str, config: Config, sockets: list[str]) -> None:
    by_process: dict[str, Balancer] = {}
    process_count, complaints = 1, []
    for socket in sockets:
        try:
            info, is_admin = _introduce(host, tool, socket)
        except HostError as error:
            complaints.append(error.finding.message)
            continue
        process_count = int(info.get("Nbproc", 1))
        process = info.get("Process_num", "1")
        if process not in by_process or is_admin > by_process[process].is_admin:
            by_process[process] = Balancer(host, tool, socket, config, is_admin)
    access.balancers += by_process.values()
    admins = sum(balancer.is_admin for balancer in by_process.values())
    if admins < process_count:
        access.findings.append(
            HAProxyCode.HAPROXY_UNREADABLE.finding(host.name, complaints[0])
            if complaints
            else _ask_for_admin(host.name, sockets, process_count)
        )


def _introduce(host: Host, tool: str, socket: str) -> tuple[dict[str, str], bool]:
    output = host.ask(wire.tell(tool, socket, _INTRODUCTION))
    info = dict(re.findall(r"^(\w+): (.*)$", output.stdout, re.MULTILINE))
    if not output.ok or "Pid" not in info:
        raise HostError(host.name, f"HAProxy does not answer at {socket}: {output.complaint}")
    return info, _ADMIN_IS_TOLD in output.stdout


def _ask_for_admin(host: str, sockets: list[str], process_count: int) -> Finding:
    line = f"stats socket {sockets[0] if sockets else _USUAL_SOCKET} mode 600 level admin"
    if process_count > 1:
        message = f"not all of HAProxy's {process_count} processes have an admin socket"
        remedy = (
            "Give each process a line like `stats socket PATH level admin process N`, and reload HAProxy."
        )
    else:
        message = "HAProxy has no Unix socket with admin level, so no server can be drained"
        remedy = f"Put `{line}` in the global section of its configuration, and reload HAProxy."
    return HAProxyCode.HAPROXY_NO_ADMIN_SOCKET.finding(host, message, remedy)
