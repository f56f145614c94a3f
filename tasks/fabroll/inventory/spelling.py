"""Help for a name that is not known."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest(written: str, known: Iterable[str]) -> str:
    """A clause that names the nearest known name, or nothing where none is at all alike."""
    nearest = get_close_matches(written, list(known), n=1, cutoff=0.3)
    return f"; did you mean {nearest[0]}?" if nearest else ""
