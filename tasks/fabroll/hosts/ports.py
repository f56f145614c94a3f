"""Whether a host can open a TCP connection, asked with whichever program it has."""

from fabroll.hosts.host import Host
from fabroll.hosts.http import bracketed
from fabroll.model.commands import script

# Bash is by far the quickest to say yes. Any Python says why not, or stands in for it.
# curl has no "connect only", but it says when it has a connection.
_CONNECT = """\
timeout 1 bash --norc -c ': <"/dev/tcp/$0/$1"' "$1" "$2" 2>/dev/null && exit
for python in python3 python2 /usr/libexec/platform-python; do
  command -v $python >/dev/null && exec $python -ESc 'import sys; del sys.path[0]; import socket
try: socket.create_connection((sys.argv[1], int(sys.argv[2])), 5)
except socket.error as error: sys.exit(str(error))' "$1" "$2"
done
curl -qgsv --noproxy '*' --max-time 1 "telnet://$3:$2" 2>&1 |
  grep -Eq '^. (Connected to|Established connection)' || { echo 'no connection' >&2; exit 1; }"""


def why_closed(host: Host, address: str, port: int) -> str | None:
    output = host.ask(script("connect", _CONNECT, address, str(port), bracketed(address)))
    return None if output.ok else f"{bracketed(address)}:{port}: {output.stderr.strip() or output.complaint}"
