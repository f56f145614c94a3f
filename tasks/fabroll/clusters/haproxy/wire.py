"""The commands that speak to a stats socket, with whichever tool the balancer has."""

from collections.abc import Iterable

from fabroll.clusters.haproxy.servers import SHOW_SERVERS
from fabroll.extension import Command, script

_PYTHON = """-ESc 'import socket, sys
peer = socket.socket(socket.AF_UNIX)
try:
    peer.connect(sys.argv[1])
    peer.sendall(sys.stdin.read().encode())
    getattr(sys.stdout, "buffer", sys.stdout).write(peer.makefile("rb").read())
except socket.error as error:
    sys.exit(str(error))' "$socket\""""

# Each copies standard input to $socket and prints the answer. The quickest to start come first.
# Perl's Socket module would take six times as long, so its constants are written out. Only MIPS has others.
_TOOLS = {
    "socat": 'socat -t 20 stdio "unix-connect:$socket"',
    "perl": """perl -e 'socket(S, 1, 1, 0) && connect(S, pack("S Z*", 1, shift))
  or die "$!\\n"; syswrite(S, <STDIN>); print <S>' "$socket\"""",
    "python3": f"python3 {_PYTHON}",
    "python2": f"python2 {_PYTHON}",
    "curl": 'curl -qsS --noproxy "*" --unix-socket "$socket" telnet://localhost',
}
TOOL_NAMES = tuple(_TOOLS)

TOOL_PROBE = f"""\
grep -qx haproxy /proc/[0-9]*/comm || exit
for tool in {" ".join(_TOOLS)}; do
  [ $tool != perl ] || case $(uname -m) in mips*) continue ;; esac
  command -v $tool >/dev/null && echo $tool && break
done"""

# A container's socket is reached through its process, whose id cannot be kept: it changes.
_FIND_SOCKET = """\
socket=$1; shift
[ -S "$socket" ] || for comm in $(grep -lsx haproxy /proc/[0-9]*/comm); do
  [ -S "${comm%comm}root$socket" ] && socket=${comm%comm}root$socket && break
done"""

_SHOW = f"""\
said=$(tell '{SHOW_SERVERS}') || exit
printf '%s\\n' "$said" | grep -Fw -e "$1" || printf '%s\\n' "$said\""""

# `show servers state` has the last word, since `show stat` hides a drain behind DOWN.
# HAProxy answers a good `set server` with a blank line, and a bad one with text.
_SWITCH = f"""\
from=$1 to=$2; shift 2
said=$(tell '{SHOW_SERVERS}') || exit
case $said in '# pxname'*) ;; *) echo "$said" >&2; exit 1 ;; esac
orders=$(printf '%s\\n' "$said" | awk -v from="$from" -v to="$to" -v servers="$*" '
  split($0, stat, ",") > 18 {{
    status = stat[18]
    state[stat[1] "/" stat[2]] = status ~ /^MAINT/ ? "maint" : status ~ /^(DRAIN|DOWN)/ ? "drain" : "ready"
    next
  }}
  $1 ~ /^[0-9]+$/ && NF > 7 {{ state[$2 "/" $4] = $7 % 2 ? "maint" : int($7 / 8) % 2 ? "drain" : "ready" }}
  END {{
    for (n = split(servers, name, " "); n; n--)
      if (name[n] in state && index(from, state[name[n]])) printf "set server %s state %s;", name[n], to
  }}') || exit
[ -n "$orders" ] || exit 0
said=$(tell "${{orders%;}}") || exit
[ -z "$said" ] || {{ echo "$said" >&2; exit 1; }}"""


def tell(tool: str, socket: str, line: str) -> Command:
    return _script("haproxy-tell", tool, 'tell "$1"', socket, line)


def show(tool: str, socket: str, mentioning: Iterable[str]) -> Command:
    """The headings, and the rows that mention any of these words."""
    return _script("haproxy-show", tool, _SHOW, socket, "\n".join(("pxname", "be_id", *mentioning)))


def switch(tool: str, socket: str, servers: Iterable[str], *, was: Iterable[str], to: str) -> Command:
    """Set the state of those servers that are in one of the states `was`, and leave the others."""
    return _script("haproxy-switch", tool, _SWITCH, socket, ",".join(was), to, *servers)


def read_switch(command: Command) -> tuple[str, str, tuple[str, ...]]:
    """The socket, the new state and the servers of a command that `switch` made."""
    socket, _, to, *servers = command[len(script("", "")) :]
    return socket, to, tuple(servers)


def _script(name: str, tool: str, body: str, *arguments: str) -> Command:
    tell = f"""tell() {{ printf '%s\\n' "$1" | {_TOOLS[tool]}; }}"""
    return script(name, f"{_FIND_SOCKET}\n{tell}\n{body}", *arguments)
