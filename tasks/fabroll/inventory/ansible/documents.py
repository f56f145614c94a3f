"""What a YAML or JSON document may hold besides plain data."""

from collections.abc import Iterator, Mapping

from fabroll.inventory.ansible.statements import Variables, variable
from fabroll.model.errors import UsageError


class Verbatim(str):
    """Text marked `!unsafe`: its braces are not a template."""


class Encrypted:
    """A value from Ansible Vault."""


class LinedMapping(dict[str, object]):
    """A mapping that knows the line of each key."""

    lines: Mapping[str, int]


def entries(mapping: object, what: str, place: str, file: str) -> Iterator[tuple[str, object, str]]:
    """Each key with its value and its place. An empty value counts as an empty mapping."""
    if mapping is None:
        return
    if not isinstance(mapping, dict):
        raise UsageError(f"{place}: {what} must be a mapping, written as `name: value`")
    for key, value in mapping.items():
        yield key, value, f"{file}:{mapping.lines[key]}" if isinstance(mapping, LinedMapping) else place


def variables_in(mapping: object, what: str, place: str, file: str) -> Variables:
    return {name: variable(name, value, at) for name, value, at in entries(mapping, what, place, file)}
