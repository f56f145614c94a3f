"""nginx on a host that is itself checked, where it may pass the check on to the other hosts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

# Only the usual files are read, and only these words leave the host: a configuration can hold passwords.
NGINX_PROBE = r"""
[ -s /run/nginx.pid ] || exit
cat /etc/nginx/nginx.conf /etc/nginx/conf.d/*.conf /etc/nginx/sites-enabled/* | awk '{
  sub(/#.*/, "")
  for (count = split($0, statements, /[;{}]/); ++n <= count;) {
    words = split(statements[n], word, " ")
    if (word[1] ~ /^(proxy|fastcgi|uwsgi|grpc)_pass$/) {
      sub(/^[a-z]*:\/\//, "", word[2]); sub(/[\/?].*/, "", word[2]); word[1] = "pass"
    }
    if (word[1] == "location") print word[1], word[words]
    else if (word[1] ~ /^(upstream|server|listen|pass)$/) { sub(/.*@/, "", word[2]); print word[1], word[2] }
  }
  n = 0
}'"""


@dataclass
class _Site:
    ports: set[str] = field(default_factory=set)
    passes: dict[str, str] = field(default_factory=lambda: {"": ""})  # By location. A stream's is under "".


def passed_on_to(probed: str, port: int, path: str) -> Iterator[str]:
    """The names and addresses to which a request for that port and path may go."""
    sites, upstreams = _parse(probed)
    for site in sites:
        if str(port) in (site.ports or {"80"}):
            destination = site.passes[max((it for it in site.passes if path.startswith(it)), key=len)]
            for address in upstreams.get(destination, [destination]):
                yield (address.rpartition(":")[0] or address).strip("[]")


def _parse(probed: str) -> tuple[list[_Site], dict[str, list[str]]]:
    sites, upstreams = [site := _Site()], defaultdict(list)
    upstream = location = ""
    for words in map(str.split, probed.splitlines()):
        match words:
            case ["upstream", upstream]:
                pass
            case ["server", address]:
                upstreams[upstream].append(address)
            case ["server"]:
                sites.append(site := _Site())
                location = ""
            case ["listen", address]:
                site.ports.add(address.rpartition(":")[2])
            case ["location", location]:
                site.passes[location] = ""
            case ["pass", destination]:
                site.passes[location] = destination
    return sites, upstreams
