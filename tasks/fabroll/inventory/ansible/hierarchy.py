"""Which hosts each group holds, children's included, and whose variables outrank whose."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from fabroll.inventory.ansible import limits
from fabroll.inventory.ansible.declarations import Declarations
from fabroll.model.errors import UsageError

_Children = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Hierarchy:
    members: Mapping[str, tuple[str, ...]]
    ranking: tuple[str, ...]  # Every group, the one with the weakest variables first.


def arrange(declared: Declarations, source: str) -> Hierarchy:
    children = _rooted_at_all(declared, source)
    depths = _depths(children)
    ranking = sorted(children, key=lambda group: (depths[group], _priority(declared, group), group))
    return Hierarchy(_members(_own_hosts(declared), children, source), tuple(ranking))


def _rooted_at_all(declared: Declarations, source: str) -> _Children:
    children = {group: declared.children.get(group, {}) for group in declared.hosts}
    has_parent = {child for below in children.values() for child in below} | {"all"}
    orphans = {group: source for group in children if group not in has_parent}
    return children | {"all": {"ungrouped": source} | children["all"] | orphans}


def _own_hosts(declared: Declarations) -> Mapping[str, Mapping[str, None]]:
    catch_alls = ("all", "ungrouped")
    grouped = {host for group, hosts in declared.hosts.items() if group not in catch_alls for host in hosts}
    loose = declared.hosts["ungrouped"] | declared.hosts["all"]
    return declared.hosts | {"ungrouped": {host: None for host in loose if host not in grouped}}


def _depths(children: _Children) -> dict[str, int]:
    """The longest way down to each group."""
    try:
        children_first = list(TopologicalSorter(children).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        place = children[cycle[-2]][cycle[-1]]
        path = " > ".join(cycle if len(cycle) <= 10 else [*cycle[:5], "...", *cycle[-2:]])
        raise UsageError(f"{place}: these groups form a cycle: {path}") from None
    depths = dict.fromkeys(children, 0)
    for parent in reversed(children_first):
        for child, place in children[parent].items():
            depths[child] = max(depths[child], depths[parent] + 1)
            if depths[child] > limits.DEPTH:
                raise UsageError(f"{place}: groups are nested more than {limits.DEPTH} deep")
    return depths


def _priority(declared: Declarations, group: str) -> int:
    for variables in reversed(declared.group_variables.get(group, [])):
        if given := variables.get("ansible_group_priority"):
            return given.parsed("priority", _whole_number)
    return 1


def _whole_number(value: object) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise ValueError("it must be a whole number") from None


def _members(
    own_hosts: Mapping[str, Mapping[str, None]], children: _Children, source: str
) -> dict[str, tuple[str, ...]]:
    """Breadth first, which is the order in which Ansible counts for `masters[0]`."""
    members = {}
    memberships = 0
    for group in children:
        hosts: dict[str, None] = {}
        family, seen = [group], {group}
        for relative in family:
            hosts |= own_hosts[relative]
            family += [child for child in children[relative] if child not in seen]
            seen.update(children[relative])
            memberships += len(own_hosts[relative]) + len(children[relative])
            if memberships > limits.MEMBERSHIPS:
                raise UsageError(f"{source}: its groups have more than {limits.MEMBERSHIPS:,} members in all")
        members[group] = tuple(hosts)
    return members
