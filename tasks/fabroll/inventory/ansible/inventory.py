"""A whole inventory, and Ansible's precedence among its variables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fabroll.inventory.ansible import files, formats, hierarchy, script, vars_directories
from fabroll.inventory.ansible.declarations import Declarations
from fabroll.inventory.ansible.statements import Statement, Variables
from fabroll.inventory.given import Given
from fabroll.model.errors import UsageError

_NOT_SOURCES = ("group_vars", "host_vars", "vars_plugins")
_IGNORED_SUFFIXES = (".bak", ".cfg", ".md", ".orig", ".pyc", ".pyo", ".retry", ".rpm", ".rst", ".swp", ".txt")


@dataclass(frozen=True)
class Inventory:
    source: str
    groups: Mapping[str, tuple[str, ...]]  # Children's hosts included.
    hosts: Mapping[str, Sequence[Variables]]  # What each host is given, the weakest first.
    warnings: tuple[str, ...]

    def variables(self, host: str) -> Variables:
        merged: dict[str, Given] = {}
        for variables in self.hosts[host]:
            merged.update(variables)
        return merged

    def examples(self) -> Variables:
        """One definition of each variable that any host is given."""
        shared_once = {id(variables): variables for stack in self.hosts.values() for variables in stack}
        return {name: given for variables in shared_once.values() for name, given in variables.items()}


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
    declared = Declarations(_statements(path))
    groups = hierarchy.arrange(declared, str(path))
    home = path if path.is_dir() else path.parent
    group_vars, group_warnings = vars_directories.read(home / "group_vars", groups.members)
    host_vars, host_warnings = vars_directories.read(home / "host_vars", declared.host_variables)

    stacks: dict[str, list[Variables]] = {host: [] for host in declared.host_variables}
    # Even group_vars/all outranks the variables of the deepest group in the inventory file itself.
    for by_group in (declared.group_variables, group_vars):
        for group in filter(by_group.__contains__, groups.ranking):
            merged = {name: given for variables in by_group[group] for name, given in variables.items()}
            for host in groups.members[group]:
                stacks[host].append(merged)
    for host, stack in stacks.items():
        stack += (*declared.host_variables[host], *host_vars.get(host, ()))
    warnings = dict.fromkeys((*declared.warnings, *group_warnings, *host_warnings))
    return Inventory(str(path), groups.members, stacks, tuple(warnings))


def _statements(path: Path) -> Iterator[Statement]:
    for source in files.files_under(path, _is_source):
        if script.is_script(source):
            yield from script.read(source)
        else:
            yield from formats.parse_inventory(files.read_text(source), source)


def _is_source(path: Path) -> bool:
    return path.name not in _NOT_SOURCES and path.suffix not in _IGNORED_SUFFIXES
