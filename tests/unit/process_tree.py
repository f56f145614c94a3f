"""A folder that stands in for /proc, and the real probe for unhandled software run against it."""

import os
import subprocess
from ipaddress import ip_address

from fabroll.steps.unhandled.probe import PROBE

HERE, ELSEWHERE = "192.0.2.1", "192.0.2.2"
_ESTABLISHED, _LISTENING = "01", "0A"
_FIRST_INODE = 4_000_000_000  # As on a host that has been up for long.


class ProcessTree:
    def __init__(self, folder):
        self.proc, self._clients, self._last_pid = folder / "proc", folder / "bin", 100
        _write(self.proc / "1/comm", "systemd\n")
        _write(self.proc / "self/ns/net", "")
        for client in ("redis-cli", "mariadb", "nsenter"):  # So that no test reaches a real server.
            self.client(client, "exit 1")

    def client(self, name, script):
        _write(self._clients / name, f"#!/bin/sh\n{script}\n").chmod(0o755)

    def add(self, name, *arguments, parent=1, state="S", cgroup=None, own_network=False, **more):
        """`more` is for `_add_sockets`, and `files`, `opened` and `maps`. Returns the process's id."""
        self._last_pid += 1
        process = self.proc / str(self._last_pid)
        _write(process / "comm", f"{name[:15]}\n")
        _write(process / "cmdline", "".join(f"{it}\0" for it in arguments))
        _write(process / "stat", f"{process.name} ({name[:15]}) {state} {parent} 0 0\n")
        _write(process / "status", f"Name:\t{name}\nPPid:\t{parent}\n")
        _write(process / "cgroup", cgroup or f"0::/system.slice/{name}.service\n")
        _write(process / "maps", more.pop("maps", ""))
        network = _write(process / "ns/net", "")
        if not own_network:
            network.unlink()
            network.hardlink_to(self.proc / "self/ns/net")
        for path, text in more.pop("files", {}).items():
            _write(process / (f"root{path}" if path.startswith("/") else f"cwd/{path}"), text)
        targets = ["/dev/null", *more.pop("opened", ()), *_add_sockets(process, **more)]
        (process / "fd").mkdir()
        for number, target in enumerate(targets):
            (process / "fd" / str(number)).symlink_to(target)
        return self._last_pid

    def look(self):
        probe = PROBE.replace("/proc/", f"{self.proc}/")
        environment = {"PATH": f"{self._clients}:{os.defpath}", "REDISCLI_AUTH": "hunter2"}
        done = subprocess.run(
            ["sh", "-c", probe], capture_output=True, text=True, env=environment, timeout=60
        )
        return done.stdout.strip()


def _add_sockets(process, listens=(), serves=(), dials=(), peer=ELSEWHERE, unix=None):
    own = "::" if ":" in peer else "198.51.100.1"
    rows = [(port, "::" if ":" in peer else "0.0.0.0", 0, _LISTENING) for port in (*listens, *serves)]
    rows += [(port, peer, 40000, _ESTABLISHED) for port in serves]
    rows += [(40001, peer, port, _ESTABLISHED) for port in dials]
    rows.append((40002, peer, 6379, _ESTABLISHED))  # Another process's.
    lines = (
        f"  0: {_hex(own)}:{near:04X} {_hex(far)}:{port:04X} {state} 0:0 00:0 0 0 0 {inode} 1 0 20\n"
        for inode, (near, far, port, state) in enumerate(rows, _FIRST_INODE)
    )
    _write(process / ("net/tcp6" if ":" in peer else "net/tcp"), "  sl  local_address\n" + "".join(lines))
    _write(process / "net/unix", f"0000000000000000: 00000002 00000000 00010000 0001 01 8000 {unix or ''}\n")
    return [f"socket:[{inode}]" for inode in (8000, *range(_FIRST_INODE, _FIRST_INODE + len(rows) - 1))]


def _hex(address):
    packed = ip_address(address).packed
    return "".join(packed[n : n + 4][::-1].hex() for n in range(0, len(packed), 4)).upper()


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
