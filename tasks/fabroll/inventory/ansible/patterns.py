"""Ansible's host patterns, as `--limit` takes them: `masters:&east:!m[0]`, `m*`, `~m\\d`, `@file`."""

import fnmatch
import re
from collections.abc import Sequence
from pathlib import Path

from fabroll.inventory.ansible import files
from fabroll.inventory.ansible.inventory import Inventory
from fabroll.inventory.roster import is_ipv6
from fabroll.inventory.values import suggest
from fabroll.model.errors import UsageError

_TERM = re.compile(r"(?:\[[^\]]*\]|[^\s:])+")
_SUBSCRIPT = re.compile(r"(?P<name>.+)\[(?:(?P<index>-?\d{1,9})|(?P<first>\d{1,9}):(?P<last>\d{0,9}))\]")


def matching(pattern: str, inventory: Inventory) -> set[str]:
    """Whatever their order, plain terms are united first, and then `&` and `!` terms applied."""
    terms = [term for written in _split(pattern) for term in _from_file(written)]
    plain = [term for term in terms if not term.startswith(("&", "!"))]
    if terms and not plain:
        plain = ["all"]
    hosts = {host for term in plain for host in _hosts(term, inventory)}
    for term in terms:
        if term.startswith("&"):
            hosts.intersection_update(_hosts(term[1:], inventory))
        elif term.startswith("!"):
            hosts.difference_update(_hosts(term[1:], inventory))
    return hosts


def _split(pattern: str) -> list[str]:
    if "," in pattern or is_ipv6(pattern.lstrip("&!")):
        return [term.strip() for term in pattern.split(",") if term.strip()]
    return _TERM.findall(pattern)


def _from_file(term: str) -> list[str]:
    if not term.startswith("@"):
        return [term]
    try:
        lines = files.read_text(Path(term[1:])).splitlines()
    except OSError as error:
        raise UsageError(f"--limit: cannot read {term[1:]}: {error.strerror}") from None
    return [line.strip() for line in lines if line.strip()]


def _hosts(term: str, inventory: Inventory) -> Sequence[str]:
    if term.startswith("~"):
        return _searched(term[1:], inventory)
    if not (subscript := _SUBSCRIPT.fullmatch(term)):
        return _named(term, inventory)
    hosts = _named(subscript["name"], inventory)
    first = int(subscript["index"] or subscript["first"])
    if not -len(hosts) <= first < len(hosts):
        raise UsageError(f"--limit: {term} is past the end of {subscript['name']}; the first host is [0]")
    return [hosts[first]] if subscript["index"] else hosts[first : int(subscript["last"] or len(hosts)) + 1]


def _named(name: str, inventory: Inventory) -> Sequence[str]:
    if name in inventory.hosts:
        return [name]
    if name in inventory.groups:
        return inventory.groups[name]
    if any(wildcard in name for wildcard in "*?["):
        return _searched(fnmatch.translate(name), inventory)
    # Ansible only warns, but a misspelt exclusion would restart the very host that was to be spared.
    nearest = suggest(name, [*inventory.groups, *inventory.hosts])
    raise UsageError(f"--limit: {inventory.source} has no host or group {name!r}{nearest}")


def _searched(expression: str, inventory: Inventory) -> Sequence[str]:
    try:
        matches = re.compile(expression).match
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"--limit: ~{expression} is not a regular expression: {error}") from None
    by_group = [host for group, hosts in inventory.groups.items() if matches(group) for host in hosts]
    return list(dict.fromkeys((*by_group, *filter(matches, inventory.hosts))))
