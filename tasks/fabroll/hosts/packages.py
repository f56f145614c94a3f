"""The installed packages, as dpkg and rpm list them, and how two such lists differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from fabroll.hosts.host import Host
from fabroll.model.commands import script
from fabroll.model.errors import HostError
from fabroll.model.events import PackageChange

# Where rpm is only a tool, as on Debian, a query would create the database that it does not find.
HAS_RPM_DATABASE = """command -v rpm >/dev/null && [ -d "$(rpm --eval '%{_dbpath}')" ]"""
_LIST = rf"""
if command -v dpkg-query >/dev/null; then
  echo "native dpkg $(dpkg --print-architecture)"
  dpkg-query -W -f 'dpkg ${{Package}} ${{Architecture}} ${{Version}} ${{Status}}\n' || exit
fi
if {HAS_RPM_DATABASE}; then
  echo "native rpm $(rpm --eval '%{{_arch}}')"
  LC_ALL=C rpm -qa --nodigest --nosignature \
    --qf 'rpm %{{NAME}} %{{ARCH}} %|EPOCH?{{%{{EPOCH}}:}}|%{{VERSION}}-%{{RELEASE}} installed\n'
fi"""
_ABSENT = ("not-installed", "config-files")
_BETWEEN_VERSIONS = ", "  # rpm can hold several of one name, as it does with kernels.


def read_packages(host: Host) -> dict[str, str]:
    """Each package's versions. It is empty on a host with neither dpkg nor rpm."""
    output = host.ask(script("packages", _LIST))
    if not output.ok or "error:" in output.stderr:  # rpm skips a damaged entry, and exits 0.
        raise HostError(host.name, output.complaint)
    return parse_packages(output.stdout)


def parse_packages(listing: str) -> dict[str, str]:
    native: dict[str, str] = {}
    versions: dict[str, set[str]] = defaultdict(set)
    for line in listing.splitlines():
        match line.split():
            case ["native", tool, architecture]:
                native[tool] = architecture
            case ["rpm", "gpg-pubkey", *_]:  # A signing key.
                pass
            case ["dpkg" | "rpm" as tool, name, architecture, version, *_, state] if state not in _ABSENT:
                if architecture not in (native.get(tool), "all", "noarch"):
                    name += f"{':' if tool == 'dpkg' else '.'}{architecture}"
                versions[name].add(version if state == "installed" else f"{version} ({state})")
    return {name: _BETWEEN_VERSIONS.join(sorted(found)) for name, found in versions.items()}


def package_changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[PackageChange]:
    """Where a name has several versions, none replaces another: each comes or goes by itself."""
    for name in sorted(before.keys() | after.keys()):
        old, new = (it[name].split(_BETWEEN_VERSIONS) if name in it else [] for it in (before, after))
        if len(old) == len(new) == 1 and old != new:
            yield PackageChange(name, old[0], new[0])
        else:
            yield from (PackageChange(name, version, None) for version in old if version not in new)
            yield from (PackageChange(name, None, version) for version in new if version not in old)
