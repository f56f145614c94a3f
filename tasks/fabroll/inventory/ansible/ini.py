"""The INI format. No error quotes a line, since the line may hold a password."""

import ast
import re
import shlex
import warnings
from collections.abc import Iterator
from io import StringIO

from fabroll.inventory.addresses import is_ipv6
from fabroll.inventory.ansible import limits, ranges
from fabroll.inventory.ansible.statements import Group, GroupVariables, Hosts, Statement, variable
from fabroll.model.errors import UsageError

_NAME = r"[^\s:\[\]=#;]+"
_COMMENT = r"\s*(?:[#;].*)?"
_HEADER = re.compile(rf"\[(?P<group>{_NAME})(?::(?P<kind>\w+))?\]{_COMMENT}")
_CHILD = re.compile(rf"(?P<group>{_NAME}){_COMMENT}")
# A host may start with a bracket too, as in [a:c].example.com or [::1]:22.
_BRACKETED_HOST = re.compile(r"\[[^\s\]]*:[^\s\]]*\]\S|\[[^\s\]]+\]:")
_QUOTED_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?P<comment>\s#)""")


def parse(text: str, file: str) -> Iterator[Statement]:
    """As in Ansible, a child named ahead of its own section takes its turn there, which orders the hosts."""
    with_sections: set[str] = set()
    named_ahead: dict[str, list[Group]] = {}
    for statement in _statements(text, file):
        match statement:
            case Group(name=child, parent=str()) if child not in with_sections:
                named_ahead.setdefault(child, []).append(statement)
                continue
            case Group(name=group, parent=None):
                with_sections.add(group)
                yield from named_ahead.pop(group, ())
            case GroupVariables(group=group):
                with_sections.add(group)
        yield statement
    for never_defined in named_ahead.values():
        yield from never_defined


def _statements(text: str, file: str) -> Iterator[Statement]:
    group, kind = "ungrouped", "hosts"
    for number, written in enumerate(StringIO(text, newline=None), start=1):
        line, place = written.strip(), f"{file}:{number}"
        if not line or line.startswith(("#", ";")):
            continue
        if len(line) > limits.LINE_LENGTH:
            raise UsageError(f"{place}: the line is longer than {limits.LINE_LENGTH:,} characters")
        if line.startswith("[") and not _BRACKETED_HOST.match(line):
            group, kind = _header(line, place)
            yield GroupVariables(place, group, {}) if kind == "vars" else Group(place, group)
        else:
            yield _SECTIONS[kind](line, group, place)


def _header(line: str, place: str) -> tuple[str, str]:
    header = _HEADER.fullmatch(line)
    if not header or (header["kind"] or "hosts") not in _SECTIONS:
        raise UsageError(f"{place}: a section must look like [name], [name:vars] or [name:children]")
    return header["group"], header["kind"] or "hosts"


def _hosts(line: str, group: str, place: str) -> Statement:
    try:
        host, *assignments = shlex.split(line, comments=True)
    except ValueError:
        raise UsageError(f"{place}: a quotation is not closed, or the line ends in a backslash") from None
    if "=" in host:
        raise UsageError(f"{place}: a host must come first; a group's variables go under [{group}:vars]")
    if host.endswith(":") and not is_ipv6(host):
        raise UsageError(f"{place}: a host must not end in a colon; if this is YAML, name the file .yml")
    variables = {}
    for position, assignment in enumerate(assignments, start=2):
        name, equals, value = assignment.partition("=")
        if not (name and equals):
            raise UsageError(f"{place}: word {position} is not name=value; quote a value that has spaces")
        variables[name] = variable(name, _literal(value), place)
    return Hosts(place, group, *ranges.expand(host, place), variables)


def _child(line: str, group: str, place: str) -> Statement:
    if not (child := _CHILD.fullmatch(line)):
        raise UsageError(f"{place}: each line under [{group}:children] must be the name of one group")
    return Group(place, child["group"], parent=group)


def _group_variable(line: str, group: str, place: str) -> Statement:
    name, equals, value = line.partition("=")
    if not equals or len(name.split()) != 1:
        raise UsageError(f"{place}: each line under [{group}:vars] must be name=value")
    name = name.strip()
    # Ansible keeps a comment as part of unquoted text. Only in a password can that be what was meant.
    value = value if "_pass" in name else _without_comment(value)
    return GroupVariables(place, group, {name: variable(name, _literal(value.strip()), place)})


def _without_comment(value: str) -> str:
    starts = (token.start() for token in _QUOTED_OR_COMMENT.finditer(value) if token["comment"])
    return value[: next(starts, None)]


def _literal(written: str) -> object:
    """A Python literal where it is one, and otherwise the text."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python comments on text such as "\d" or 1in.
            return ast.literal_eval(written)
    except (ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError):
        return written


_SECTIONS = {"hosts": _hosts, "children": _child, "vars": _group_variable}
