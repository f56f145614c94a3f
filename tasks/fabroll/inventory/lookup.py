"""Finds the inventory's host for a host that the operator typed."""

from collections import defaultdict
from functools import cached_property

from fabroll.inventory.addresses import with_port
from fabroll.inventory.ansible import Inventory
from fabroll.inventory.logins import endpoint_of
from fabroll.inventory.roster import Login
from fabroll.inventory.spelling import listed, suggest
from fabroll.model.errors import UsageError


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
