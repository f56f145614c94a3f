"""What the running HAProxy's configuration says of its sockets, frontends and servers."""

from dataclasses import dataclass, field

# Files are read through the process's own root where need be, since it may run in a container.
# Only the words that are used leave the host: a configuration can hold passwords.
CONFIG_PROBE = r"""
for comm in $(grep -lx haproxy /proc/[0-9]*/comm); do
  process=${comm%/comm}
  paths=$(tr '\0' '\n' <"$process/cmdline" |
    awk 'rest || last == "-f"; $0 == "--" { rest = 1 } { last = $0 }')
  instance="$(readlink "$process/ns/mnt")$paths"
  case $seen in *"<$instance>"*) continue ;; esac
  seen="$seen<$instance>"
  echo instance
  printf '%s\n' "$paths" | while read -r path; do
    case $path in /*) found=$process/root$path ;; *) found=$process/cwd/$path ;; esac
    [ -e "$found" ] || found=$path
    if [ -d "$found" ]; then awk 1 "$found"/*.cfg </dev/null; else awk 1 "$found" </dev/null; fi
  done | awk '
    { sub(/#.*/, ""); gsub(/["\047\r]/, "") }
    $1 ~ /^(global|defaults|frontend|backend|listen|peers|ring|log-forward|mode|default_backend)$/ {
      print $1, $2
    }
    $1 == "stats" && $2 == "socket" { print "socket", $3 }
    $1 == "bind" { print $1, $2, ($0 ~ /[ \t](ssl|accept-proxy)([ \t]|$)/ ? "wrapped" : "plain") }
    /on-marked-down/ { print "on-marked-down" }
    $1 == "server" { print $1, $2, $3 }'
done"""

_SECTIONS = ("global", "defaults", "frontend", "backend", "listen", "peers", "ring", "log-forward")


@dataclass(frozen=True)
class Endpoint:
    host: str  # An address or a name. Empty for "any".
    port: int | None


@dataclass(frozen=True)
class Entrance:
    """Where a frontend takes the clients of a backend."""

    backend: str
    endpoint: Endpoint
    speaks_http: bool


@dataclass
class Config:
    sockets: list[str] = field(default_factory=list)
    entrances: list[Entrance] = field(default_factory=list)
    servers: dict[str, Endpoint] = field(default_factory=dict)  # By "backend/server".
    cuts_connections: bool = False  # Whether some server's are cut when it enters maintenance.

    def spares_connections(self, path: str) -> bool:
        return path in self.servers and not self.cuts_connections


def parse_configs(probed: str) -> list[Config]:
    """One for each HAProxy that runs on the host."""
    instances: list[list[list[list[str]]]] = []
    for words in filter(None, map(str.split, probed.splitlines())):
        if words == ["instance"]:
            instances.append([[["global"]]])
        elif words[0] in _SECTIONS:
            instances[-1].append([words])
        else:
            instances[-1][-1].append(words)
    return [_config(sections) for sections in instances]


def parse_endpoint(text: str) -> Endpoint:
    """From "10.0.0.1:80", "[::1]:80", "ipv6@::1:80", "*:80" or a bare name."""
    text = text.rpartition("@")[2]
    host, _, port = text.rpartition(":") if ":" in text else (text, "", "")
    host = host.strip("[]")
    number = int(port) if port.isdigit() else 0  # Ranges and offsets name no one port.
    return Endpoint("" if host in ("*", "0.0.0.0", "::") else host, number or None)


def _config(sections: list[list[list[str]]]) -> Config:
    config, default_mode = Config(), "tcp"
    for heading, *lines in sections:
        kind, name = heading[0], heading[-1]
        said = {words[0]: words[-1] for words in lines}
        if kind == "defaults":
            default_mode = said.get("mode", "tcp")
        backend = said.get("default_backend", name)
        for words in lines:
            match words:
                case ["socket", address] if address.removeprefix("unix@").startswith("/"):
                    config.sockets.append(address.removeprefix("unix@"))
                case ["on-marked-down"]:
                    config.cuts_connections = True
                case ["server", server, address]:
                    config.servers[f"{name}/{server}"] = parse_endpoint(address)
                case ["bind", addresses, wrapping] if kind in ("frontend", "listen"):
                    is_http = said.get("mode", default_mode) == "http" and wrapping == "plain"
                    endpoint = parse_endpoint(addresses.split(",")[0])
                    config.entrances.append(Entrance(backend, endpoint, is_http))
    return config
