"""Which of two kernel releases is the newer, as Debian and rpm name them."""

import re
from typing import NamedTuple

_FLAVOUR = re.compile(r"-(?!rc\d)(?=[a-z]|686\b)")  # As in 6.1.0-18-cloud-amd64 or 6.12.38+deb13-686-pae.


class Release(NamedTuple):
    """A newer one compares as greater."""

    upstream: list[int]
    is_final: bool
    revision: list[tuple[int, str]]
    flavour: str


def parse_release(release: str) -> Release:
    version, *flavour = _FLAVOUR.split(release, maxsplit=1)
    upstream = re.split(r"[^0-9.]", version, maxsplit=1)[0]
    words = re.findall(r"[0-9]+|[a-zA-Z]+", version.removeprefix(upstream))
    # A number is newer than a word, so 1160.119.el7 is newer than 1160.el7.
    revision = [(int(it), "") if it.isdigit() else (-1, it) for it in words]
    numbers = [int(it) for it in re.findall(r"[0-9]+", upstream)]
    return Release(numbers, "-rc" not in version, revision, "".join(flavour))
