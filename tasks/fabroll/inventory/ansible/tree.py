"""Groups as a document holds them: nested, as in YAML inventories, or flat, as `--list` prints them."""

from collections.abc import Iterator

from fabroll.inventory.ansible import limits, ranges
from fabroll.inventory.ansible.documents import entries, variables_in
from fabroll.inventory.ansible.statements import (
    Group,
    GroupVariables,
    Hosts,
    HostVariables,
    Ignored,
    Statement,
)
from fabroll.model.errors import UsageError

EXPORT_ADVICE = "give fabroll the output of `ansible-inventory --list` instead"


def parse(document: object, file: str) -> Iterator[Statement]:
    if isinstance(document, dict) and isinstance(document.get("plugin"), str):
        raise UsageError(f"{file}: it configures an inventory plugin; {EXPORT_ADVICE}")
    meta: list[Statement] = []
    for name, body, place in entries(document, "an inventory", file, file):
        if name == "_meta":
            meta += _host_variables(body, place, file)
        else:
            yield from _group(Group(place, name), body, file, depth=1)
    yield from meta  # Last, because it describes the hosts that the groups bring in.


def _host_variables(meta: object, place: str, file: str) -> Iterator[Statement]:
    for key, hosts, key_place in entries(meta, "_meta", place, file):
        if key == "hostvars":
            for host, body, at in entries(hosts, "hostvars", key_place, file):
                yield HostVariables(at, host, variables_in(body, f"the variables of {host}", at, file))


def _group(group: Group, body: object, file: str, depth: int) -> Iterator[Statement]:
    if depth > limits.DEPTH:
        raise UsageError(f"{group.place}: groups are nested more than {limits.DEPTH} deep")
    if not isinstance(body, dict | list | None):
        yield Ignored(group.place, f"{group.name!r} is ignored, since it is not a group")
        return
    yield group
    sections = {"hosts": body} if isinstance(body, list) else body
    for key, section, place in entries(sections, group.name, group.place, file):
        if key == "hosts":
            yield from _hosts(group.name, section, place, file)
        elif key == "children":
            yield from _children(group.name, section, place, file, depth)
        elif key == "vars":
            variables = variables_in(section, f"the vars of {group.name}", place, file)
            yield GroupVariables(place, group.name, variables)
        else:
            yield Ignored(place, f"{key!r} is ignored, since a group holds only hosts, children and vars")


def _hosts(group: str, section: object, place: str, file: str) -> Iterator[Statement]:
    what = f"the hosts of {group}"
    if isinstance(section, list):
        yield Hosts(place, group, _names(section, what, place))
        return
    for host, body, at in entries(
        {section: None} if isinstance(section, str) else section, what, place, file
    ):
        variables = variables_in(body, f"the variables of {host}", at, file)
        yield Hosts(at, group, *ranges.expand(host, at), variables)


def _children(group: str, section: object, place: str, file: str, depth: int) -> Iterator[Statement]:
    what = f"the children of {group}"
    if isinstance(section, list | str):
        section = dict.fromkeys(_names(section if isinstance(section, list) else [section], what, place))
    for child, body, at in entries(section, what, place, file):
        yield from _group(Group(at, child, parent=group), body, file, depth + 1)


def _names(items: list[object], what: str, place: str) -> tuple[str, ...]:
    names = tuple(str(item) for item in items if isinstance(item, str) and "[" not in item)
    if len(names) < len(items):
        raise UsageError(f"{place}: a list of {what} must hold plain names; for more, use a mapping")
    return names
