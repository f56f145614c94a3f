"""JSON text to data, with Ansible's markers for vault and unsafe values understood."""

import json

from fabroll.inventory.ansible.documents import Encrypted, Verbatim
from fabroll.model.errors import UsageError


def parse(text: str, file: str) -> object:
    try:
        return json.loads(text, object_hook=_unwrap)
    except json.JSONDecodeError as error:
        raise UsageError(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise UsageError(f"{file}: it is nested too deeply") from None
    except ValueError:
        raise UsageError(f"{file}: it holds a number that is too long") from None


def _unwrap(mapping: dict[str, object]) -> object:
    if "__ansible_vault" in mapping:
        return Encrypted()
    if "__ansible_unsafe" in mapping:
        return Verbatim(mapping["__ansible_unsafe"])
    return mapping
