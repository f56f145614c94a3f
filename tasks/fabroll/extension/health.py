"""Readiness as the operator defines it: --units, --health-url, --health-port and --health-command."""

from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from fabroll.hosts import http
from fabroll.hosts.facts import Facts
from fabroll.hosts.hooks import call_hook, hook_command
from fabroll.hosts.host import Host
from fabroll.hosts.systemd import read_units
from fabroll.hosts.waiting import now
from fabroll.inventory.settings import Settings
from fabroll.model.cluster import Look
from fabroll.model.commands import script
from fabroll.model.errors import Failed

_SECONDS_TO_GROW_OLD = 1.0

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


def has_health_check(settings: Settings) -> bool:
    return bool(settings.health_url or settings.health_port or settings.health_command)


def why_unhealthy(host: Host, facts: Facts) -> str | None:
    def quick_checks() -> str | None:
        return _units(host) or _port(host, facts) or _url(host, facts)

    began = now()
    if reason := quick_checks() or _command(host):
        return reason
    was_slow = host.settings.health_command and now() - began > _SECONDS_TO_GROW_OLD
    return quick_checks() if was_slow else None


def healthy_and_unreplaced(host: Host, facts: Facts) -> Look:
    """A look that also misses when a unit has started again since the last one, as in a crash loop."""
    last: dict[str, str] = {}

    def look() -> str | None:
        nonlocal last
        units = read_units(host, host.settings.units if host.settings.stable_for else ())
        before, last = last, {unit.name: unit.invocation for unit in units}
        return why_replaced(before, last) or why_unhealthy(host, facts)

    return look


def why_replaced(before: Mapping[str, str], after: Mapping[str, str]) -> str | None:
    """Both map each service to what identifies its present start."""
    again = [name for name, instance in after.items() if before.get(name, instance) != instance]
    return f"{', '.join(again)} started again" if again else None


def _units(host: Host) -> str | None:
    return next((str(unit) for unit in read_units(host, host.settings.units) if not unit.active), None)


def _port(host: Host, facts: Facts) -> str | None:
    if not (port := host.settings.health_port):
        return None
    reasons = []
    for address in ("127.0.0.1", *facts.addresses):  # A service may listen on just one of them.
        if (reason := why_closed(host, address, port)) is None:
            return None
        reasons.append(reason)
    return reasons[0]


def _url(host: Host, facts: Facts) -> str | None:
    if not (template := host.settings.health_url):
        return None
    name = http.bracketed(quote(host.name if host.name.count(":") > 1 else host.name.partition(":")[0], ":"))
    url = template.replace("{host}", name)
    is_by_name = urlsplit(template).hostname == "{host}"
    stays_here = is_by_name or urlsplit(url).hostname in {"localhost", "127.0.0.1", "::1", *facts.names}
    ca = host.settings.ca_file or (None if stays_here else http.SYSTEM_CA)
    # An alias from ssh_config or an inventory means nothing to the host's own resolver.
    is_alias = is_by_name and host.name not in facts.names and facts.addresses
    return http.why_not_ok(host, facts, http.Request(url, facts.addresses[0] if is_alias else None, ca))


def _command(host: Host) -> str | None:
    if not (hook := host.settings.health_command):
        return None
    if callable(hook):
        try:
            return None if call_hook("health_command", hook, host) else "health_command says no"
        except Failed as error:
            return str(error)
    output = host.ask(hook_command(hook, host.name), once=True)
    return None if output.ok else f"--health-command failed: {output.complaint}"


def why_closed(host: Host, address: str, port: int) -> str | None:
    """Whether a host can open a TCP connection, asked with whichever program it has."""
    in_url = http.bracketed(address)
    output = host.ask(script("connect", _CONNECT, address, str(port), in_url))
    return None if output.ok else f"{in_url}:{port}: {output.stderr.strip() or output.complaint}"
