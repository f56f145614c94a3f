"""Tells the formats apart, by content where the file's name does not say."""

import re
from collections.abc import Iterator
from pathlib import Path

from fabroll.inventory.ansible import files, ini, json_document, tree, yaml_document
from fabroll.inventory.ansible.statements import Statement
from fabroll.model.errors import UsageError

_YAML_SUFFIXES = (".yml", ".yaml")
_FIRST_LINE = re.compile(r"^[ \t]*([^\s#;].*)", re.MULTILINE)
_OPENS_A_DOCUMENT = re.compile(r"---|%YAML|\{|[^\s=\[:]+ *:(\s|$)")


def parse_inventory(text: str, path: Path) -> Iterator[Statement]:
    if files.is_encrypted(text):
        raise UsageError(f"{path}: it is encrypted with Ansible Vault; {tree.EXPORT_ADVICE}")
    if path.suffix == ".toml":
        raise UsageError(f"{path}: TOML is not supported; {tree.EXPORT_ADVICE}")
    first_line = found[1] if (found := _FIRST_LINE.search(text)) else ""
    if first_line.startswith("[") and path.suffix != ".json":
        return ini.parse(text, str(path))
    if path.suffix in (*_YAML_SUFFIXES, ".json") or _OPENS_A_DOCUMENT.match(first_line):
        return tree.parse(parse_document(text, path), str(path))
    if text.startswith("#!"):
        raise UsageError(f"{path}: it looks like a script, but is not executable; run chmod +x on it")
    return ini.parse(text, str(path))


def parse_document(text: str, path: Path) -> object:
    looks_like_json = path.suffix not in _YAML_SUFFIXES and re.match(r'\s*\{\s*["}]', text)
    if looks_like_json or (path.suffix == ".json" and text.strip()):
        return json_document.parse(text, str(path))
    return yaml_document.parse(text, str(path))
