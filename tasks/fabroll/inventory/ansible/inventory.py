"""A whole inventory and its variables, in Ansible's order of precedence.

Templates and vault values are Ansible's to resolve, so here it is an error to use one.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fabroll.inventory.ansible import files
from fabroll.inventory.ansible.documents import Encrypted, Variables, Verbatim, parse_document, variables_in
from fabroll.inventory.ansible.formats import read_source
from fabroll.inventory.ansible.groups import Declarations, arrange
from fabroll.inventory.values import Given
from fabroll.model.errors import UsageError

_NOT_SOURCES = ("group_vars", "host_vars", "vars_plugins")
_IGNORED_SUFFIXES = (".bak", ".cfg", ".md", ".orig", ".pyc", ".pyo", ".retry", ".rpm", ".rst", ".swp", ".txt")
_VARS_SUFFIXES = ("", ".yml", ".yaml", ".json")  # As in Ansible, only the first that exists is read.
_TEMPLATE = re.compile(r"\{\{|\{%|(?<!\$)\{#")  # ${#name} is the shell's.


@dataclass(frozen=True)
class Inventory:
    source: str
    groups: Mapping[str, tuple[str, ...]]  # Children's hosts included.
    hosts: Mapping[str, Sequence[Variables]]  # What each host is given, the weakest first.
    warnings: tuple[str, ...]

    def variables(self, host: str) -> Variables:
        return _merged(self.hosts[host])

    def examples(self) -> Variables:
        """One definition of each variable that any host is given."""
        shared_once = {id(variables): variables for stack in self.hosts.values() for variables in stack}
        return _merged(shared_once.values())


def _merged(weakest_first: Iterable[Variables]) -> Variables:
    return {name: given for variables in weakest_first for name, given in variables.items()}


def load(source: str) -> Inventory:
    """From a file, an executable or a directory of them."""
    try:
        return _load(Path(source).expanduser())
    except OSError as error:
        advice = "; to name hosts directly, use --hosts" if "," in source else ""
        raise UsageError(f"cannot read {error.filename or source}: {error.strerror}{advice}") from None
    except (RuntimeError, UnicodeError) as error:  # An unknown ~user, or a name that no file can have.
        raise UsageError(f"cannot read {source!r}: {error}") from None


def _load(path: Path) -> Inventory:
    declared = Declarations()
    for source in files.files_under(path, _is_source):
        read_source(source, declared)
    members, ranking = arrange(declared, str(path))
    home = path if path.is_dir() else path.parent
    group_vars = _read_vars(home / "group_vars", members, declared.warnings)
    host_vars = _read_vars(home / "host_vars", declared.host_variables, declared.warnings)

    stacks: dict[str, list[Variables]] = {host: [] for host in declared.host_variables}
    # Even group_vars/all outranks the variables of the deepest group in the inventory file itself.
    for by_group in (declared.group_variables, group_vars):
        for group in filter(by_group.__contains__, ranking):
            merged = _merged(by_group[group])
            for host in members[group]:
                stacks[host].append(merged)
    for host, stack in stacks.items():
        stack += (*declared.host_variables[host], *host_vars.get(host, ()))
    return Inventory(str(path), members, stacks, tuple(dict.fromkeys(declared.warnings)))


def _is_source(path: Path) -> bool:
    return path.name not in _NOT_SOURCES and path.suffix not in _IGNORED_SUFFIXES


def _read_vars(directory: Path, owners: Iterable[str], warnings: list[str]) -> dict[str, list[Variables]]:
    """The variables of each group in group_vars, or of each host in host_vars, the weakest file first."""
    present = {path.name: path for path in directory.iterdir()} if directory.is_dir() else {}
    found: dict[str, list[Variables]] = {}
    for owner in owners:
        candidates = [present[owner + suffix] for suffix in _VARS_SUFFIXES if owner + suffix in present]
        for path in files.files_under(candidates[0], _holds_variables) if candidates else ():
            text, file = files.read_text(path), str(path)
            if text.startswith(files.VAULT_HEADER):
                warnings.append(f"{file}: it is encrypted with Ansible Vault, so its variables are not used")
            else:
                document = parse_document(text, path)
                found.setdefault(owner, []).append(variables_in(document, "a vars file", file, file))
    return found


def _holds_variables(path: Path) -> bool:
    return not path.suffix if path.is_dir() else path.suffix in _VARS_SUFFIXES


def first_set(variables: Variables, *spellings: str) -> Given | None:
    """An empty value counts as not set, which lets a host opt out of its group's value."""
    for spelling in spellings:
        if (given := variables.get(spelling)) and given.value not in (None, ""):
            _require_readable(given)
            return given
    return None


def _require_readable(given: Given) -> None:
    items = given.value if isinstance(given.value, list | tuple) else [given.value]
    for item in items:
        if isinstance(item, Encrypted):
            raise UsageError(f"{given.origin} is encrypted with Ansible Vault, which fabroll cannot read")
        if isinstance(item, str) and not isinstance(item, Verbatim) and _TEMPLATE.search(item):
            raise UsageError(
                f"{given.origin} is a Jinja template, which fabroll does not render; "
                "write the value out, or in YAML mark it !unsafe if the braces are plain text"
            )
