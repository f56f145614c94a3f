"""Gathers the statements of all of an inventory's files."""

from collections import defaultdict
from collections.abc import Iterable

from fabroll.inventory.ansible import limits
from fabroll.inventory.ansible.statements import (
    Group,
    GroupVariables,
    Hosts,
    HostVariables,
    Ignored,
    Statement,
    Variables,
    variable,
)
from fabroll.inventory.spelling import suggest
from fabroll.model.errors import UsageError


class Declarations:
    """Direct memberships and variables, in the order written. Nothing is inherited yet."""

    def __init__(self, statements: Iterable[Statement]) -> None:
        self.hosts: dict[str, dict[str, None]] = {"all": {}, "ungrouped": {}}  # By group, as ordered sets.
        self.children: dict[str, dict[str, str]] = defaultdict(dict)  # By parent, each child with its place.
        self.group_variables: dict[str, list[Variables]] = defaultdict(list)
        self.host_variables: dict[str, list[Variables]] = {}  # Has every host.
        self.warnings: list[str] = []
        self._ports: dict[str, int | None] = {}
        self._vars_sections: dict[str, str] = {}
        self._mentions = 0
        for statement in statements:
            self._add(statement)
        self._refuse_variables_of_unknown_groups()

    def _add(self, statement: Statement) -> None:
        match statement:
            case Group(place, name, parent):
                self.hosts.setdefault(_checked(name, place), {})
                if parent:
                    self.children[parent].setdefault(name, place)
            case Hosts():
                self._add_hosts(statement)
            case GroupVariables(place, group, variables):
                self._vars_sections.setdefault(group, place)
                self.group_variables[group].append(variables)
            case HostVariables(_, host, variables) if host in self.host_variables:
                self.host_variables[host].append(variables)
            case Ignored(place, reason):
                self.warnings.append(f"{place}: {reason}")

    def _add_hosts(self, hosts: Hosts) -> None:
        self._mentions += len(hosts.names)
        if self._mentions > limits.MEMBERSHIPS:
            raise UsageError(f"{hosts.place}: hosts are listed more than {limits.MEMBERSHIPS:,} times")
        port = {"ansible_port": variable("the port", hosts.port, hosts.place)} if hosts.port else {}
        for name in hosts.names:
            if name not in self.host_variables:
                self.host_variables[_checked(name, hosts.place)] = [port]
                self._ports[name] = hosts.port
            elif hosts.port and hosts.port != self._ports[name]:
                self.warnings.append(
                    f"{hosts.place}: {name} is one host, so the port of its first mention stands; "
                    "give each machine a name of its own, with ansible_host and ansible_port"
                )
            if len(self.host_variables) > limits.HOSTS:
                raise UsageError(f"{hosts.place}: the inventory has more than {limits.HOSTS:,} hosts")
            self.hosts[hosts.group][name] = None
            self.host_variables[name].append(hosts.variables)

    def _refuse_variables_of_unknown_groups(self) -> None:
        for group, place in self._vars_sections.items():
            if group not in self.hosts:
                raise UsageError(f"{place}: there is no group {group!r}{suggest(group, self.hosts)}")


def _checked(name: str, place: str) -> str:
    if not name or not name.isprintable():
        raise UsageError(f"{place}: a name must not be empty or hold control characters")
    return name
