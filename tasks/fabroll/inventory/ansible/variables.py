"""Reading one variable. Templates and vault values are Ansible's to resolve, so here they are unreadable."""

import re
from collections.abc import Callable
from typing import TypeVar

from fabroll.inventory.ansible.documents import Encrypted, Verbatim
from fabroll.inventory.ansible.statements import Variables
from fabroll.inventory.given import Given
from fabroll.model.errors import UsageError

T = TypeVar("T")

_TEMPLATE = re.compile(r"\{\{|\{%|(?<!\$)\{#")  # ${#name} is the shell's.


def first_set(variables: Variables, *spellings: str) -> Given | None:
    """An empty value counts as not set, which lets a host opt out of its group's value."""
    for spelling in spellings:
        if (given := variables.get(spelling)) and given.value not in (None, ""):
            return given
    return None


def readable(given: Given) -> Given:
    """For a variable that is about to be used."""
    items = given.value if isinstance(given.value, list | tuple) else [given.value]
    for item in items:
        if isinstance(item, Encrypted):
            raise UsageError(f"{given.origin} is encrypted with Ansible Vault, which fabroll cannot read")
        if isinstance(item, str) and not isinstance(item, Verbatim) and _TEMPLATE.search(item):
            raise UsageError(
                f"{given.origin} is a Jinja template, which fabroll does not render; "
                "write the value out, or in YAML mark it !unsafe if the braces are plain text"
            )
    return given


def if_plain(given: Given | None, parse: Callable[[object], T]) -> T | None:
    """For a variable that fabroll can do without."""
    try:
        return parse(readable(given).value) if given else None
    except (UsageError, ValueError):
        return None
