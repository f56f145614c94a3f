"""Wording that helps with a name that is not known."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


def suggest(written: str, known: Iterable[str], prefix: str = "") -> str:
    """A clause that names the nearest known name, or nothing where none is at all alike."""
    nearest = get_close_matches(written, list(known), n=1, cutoff=0.3)
    return f"; did you mean {prefix}{nearest[0]}?" if nearest else ""


def listed(names: Sequence[str], at_most: int = 30) -> str:
    rest = f" and {len(names) - at_most:,} more" if len(names) > at_most else ""
    return ", ".join(names[:at_most]) + rest
