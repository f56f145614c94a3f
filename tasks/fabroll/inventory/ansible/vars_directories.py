"""The group_vars and host_vars directories beside an inventory."""

from collections.abc import Iterable
from pathlib import Path

from fabroll.inventory.ansible import files, formats
from fabroll.inventory.ansible.documents import variables_in
from fabroll.inventory.ansible.statements import Variables

_SUFFIXES = ("", ".yml", ".yaml", ".json")  # As in Ansible, only the first that exists is read.


def read(directory: Path, owners: Iterable[str]) -> tuple[dict[str, list[Variables]], list[str]]:
    """The variables of each group or host, the weakest file first, and warnings."""
    present = {path.name: path for path in directory.iterdir()} if directory.is_dir() else {}
    found: dict[str, list[Variables]] = {}
    warnings = []
    for owner in owners:
        candidates = [present[owner + suffix] for suffix in _SUFFIXES if owner + suffix in present]
        for path in files.files_under(candidates[0], _holds_variables) if candidates else ():
            text, file = files.read_text(path), str(path)
            if files.is_encrypted(text):
                warnings.append(f"{file}: it is encrypted with Ansible Vault, so its variables are not used")
            else:
                document = formats.parse_document(text, path)
                found.setdefault(owner, []).append(variables_in(document, "a vars file", file, file))
    return found, warnings


def _holds_variables(path: Path) -> bool:
    return not path.suffix if path.is_dir() else path.suffix in _SUFFIXES
