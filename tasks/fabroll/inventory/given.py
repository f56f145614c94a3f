"""A value as it was written, with the place where it was written."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from fabroll.model.errors import UsageError

T = TypeVar("T")

# Greedy up to the last "@", because people leave "@" and "/" in passwords unescaped.
_CREDENTIALS = re.compile(r"^(?:([^:@]*://)|[^:]*:).*@", re.DOTALL)
_QUERY = re.compile(r"^([^:?]*://[^?]*\?).+", re.DOTALL)
_LONGEST_SHOWN = 200
HIDDEN = "***"


@dataclass(frozen=True)
class Given:
    value: object = field(repr=False)
    origin: str  # Such as "--timeout" or "ansible_port at hosts.ini:7".

    def parsed(self, name: str, parse: Callable[[object], T], *, secret: bool = False) -> T:
        try:
            return parse(self.value)
        except ValueError as cause:
            shown = "" if secret else _quoted(self.value)
            raise UsageError(f"bad {name}{shown}, from {self.origin}: {cause}") from None


def _quoted(value: object) -> str:
    """Only a plain value, since a list or a mapping could hold anything."""
    if isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 10**_LONGEST_SHOWN):
        return f" {without_credentials(str(value))[:_LONGEST_SHOWN]!r}"
    return ""


def without_credentials(written: str) -> str:
    """With a URL's user, password and query string hidden."""
    return _QUERY.sub(rf"\1{HIDDEN}", _CREDENTIALS.sub(rf"\1{HIDDEN}@", written))
