"""Which of an inventory's hosts are meant: those that were typed, those to restart, and their peers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fabroll.inventory.ansible import Inventory, matching
from fabroll.inventory.layers import Choice
from fabroll.inventory.logins import endpoint_of
from fabroll.inventory.roster import Login, with_port
from fabroll.inventory.values import listed, suggest
from fabroll.model.errors import UsageError

_DEFAULT_GROUPS = ("new_masters", "masters", "kube_control_plane", "kube-master")


class NoDefaultGroup(UsageError):
    """The inventory is sound, but does not say what to restart."""

    def __init__(self, message: str, inventory: Inventory) -> None:
        super().__init__(message)
        self.inventory = inventory


@dataclass(frozen=True)
class Division:
    targets: Sequence[str]
    peers: Sequence[str]


def divide(
    inventory: Inventory, named: Sequence[str], group: Choice | None, limit: Choice | None
) -> Division:
    if named:
        candidates, cluster = named, _cluster_around(named, group, inventory)
    else:
        name = _existing(group, inventory) if group else _require_default(inventory)
        candidates, cluster = inventory.groups[name], _cluster_of(name, inventory)
    targets = _limited(candidates, limit.value, inventory) if limit else candidates
    restarted = set(targets)
    return Division(targets, [host for host in dict.fromkeys(cluster) if host not in restarted])


def masters(inventory: Inventory) -> Sequence[str]:
    group = _default(inventory)
    return _cluster_of(group, inventory) if group else ()


def _default(inventory: Inventory) -> str | None:
    return next((group for group in _DEFAULT_GROUPS if inventory.groups.get(group)), None)


def _require_default(inventory: Inventory) -> str:
    if group := _default(inventory):
        return group
    if not inventory.hosts:
        raise NoDefaultGroup(
            "; ".join((f"{inventory.source} has no hosts", *inventory.warnings[:3])), inventory
        )
    groups = listed([group for group, hosts in inventory.groups.items() if hosts])
    raise NoDefaultGroup(
        f"{inventory.source} has no hosts in masters or kube_control_plane; "
        f"choose with --group among {groups}",
        inventory,
    )


def _existing(group: Choice, inventory: Inventory) -> str:
    name: str = group.value
    if name not in inventory.groups:
        advice = suggest(name, inventory.groups) or f"; it has {listed(list(inventory.groups))}"
        raise UsageError(f"{inventory.source} has no group {name!r}, from {group.origin}{advice}")
    if not inventory.groups[name]:
        raise UsageError(f"the group {name}, from {group.origin}, has no hosts in {inventory.source}")
    return name


def _cluster_of(group: str, inventory: Inventory) -> Sequence[str]:
    """New masters join the old ones, which therefore count although they are not restarted."""
    established = inventory.groups.get("masters", ()) if group == "new_masters" else ()
    return list(dict.fromkeys((*inventory.groups[group], *established)))


def _cluster_around(named: Sequence[str], group: Choice | None, inventory: Inventory) -> Sequence[str]:
    cluster = [] if set(named).isdisjoint(masters(inventory)) else list(masters(inventory))
    if group:
        members = _cluster_of(_existing(group, inventory), inventory)
        if strangers := sorted(set(named).difference(members, cluster)):
            raise UsageError(f"the group {group.value}, from {group.origin}, lacks {listed(strangers)}")
        if not set(named).isdisjoint(members):
            cluster += members
    return cluster


def _limited(candidates: Sequence[str], pattern: str, inventory: Inventory) -> Sequence[str]:
    matched = matching(pattern, inventory)
    if matched.isdisjoint(candidates):
        raise UsageError(f"--limit {pattern!r} matches none of the targets: {listed(candidates)}")
    return [host for host in candidates if host in matched]


class HostLookup:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def find(self, typed: Login) -> str | None:
        """By its name, or else by its ansible_host, and its port where one was typed."""
        if typed.address in self._inventory.hosts:
            return typed.address
        ports = self._ports_by_address.get(typed.address, {})
        hosts = [host for host, port in ports.items() if typed.port in (None, port)]
        if len(hosts) > 1:
            raise UsageError(f"{with_port(typed)} is the address of {listed(hosts)}; name the one you mean")
        return hosts[0] if hosts else None

    def require(self, typed: Login) -> str:
        if host := self.find(typed):
            return host
        if len(ports := self._ports_by_address.get(typed.address, {})) == 1:
            return next(iter(ports))  # The typed port is there to replace the inventory's.
        nearest = suggest(typed.address, self._inventory.hosts)
        raise UsageError(f"{with_port(typed)} is not in {self._inventory.source}{nearest}")

    @cached_property
    def _ports_by_address(self) -> dict[str | None, dict[str, int]]:
        found: dict[str | None, dict[str, int]] = defaultdict(dict)
        for host in self._inventory.hosts:
            address, port = endpoint_of(self._inventory.variables(host))
            found[address][host] = port or 22
        return found
