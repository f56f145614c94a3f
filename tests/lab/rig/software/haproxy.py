"""HAProxy with an admin socket. It never sends a failed request to another server."""

from ..addresses import address_of

_SOCKET = "/var/lib/haproxy/stats"

_CONFIGURATION = """\
global
  maxconn 200
  stats socket {socket} level admin
defaults
  mode {mode}
  timeout connect 10s
  timeout client 300s
  timeout server 300s
listen {pool}
  bind *:{port}
  balance roundrobin
"""


def install(disk, *, pool, mode, port, servers):
    """`servers` maps HAProxy's name for each server to its host."""
    head = _CONFIGURATION.format(socket=_SOCKET, mode=mode, pool=pool, port=port)
    lines = (f"  server {server} {address_of(host)}:{port} check\n" for server, host in servers.items())
    disk.write("/etc/haproxy/haproxy.cfg", head + "".join(lines))
    disk.enable("haproxy")


def tell(lab, command):
    """Send a command to the admin socket on lb, and return the answer."""
    script = (
        f"import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect('{_SOCKET}');"
        "s.sendall(sys.stdin.buffer.read()); print(s.makefile().read())"
    )
    return lab.on("lb", f'python3 -Sc "{script}"', input=command + "\n")


def server_states(lab):
    """Each server's status, such as "UP", "DOWN" or "MAINT"."""
    header, *rows = (line.split(",") for line in tell(lab, "show stat -1 4 -1").splitlines())
    return {row[header.index("svname")]: row[header.index("status")] for row in rows}
