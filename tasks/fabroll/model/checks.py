"""A check that cannot be made has not been passed."""

from collections.abc import Callable, Iterable, Sequence

from fabroll.model.errors import FabrollError, HostCode
from fabroll.model.findings import Finding


def findings_of(error: FabrollError) -> Sequence[Finding]:
    """What cannot be read counts as unsafe."""
    return error.findings or [HostCode.UNREADABLE.finding(None, str(error))]


def checked(check: Callable[[], Iterable[Finding]]) -> Sequence[Finding]:
    """A check's findings, where failing to make the check is one too."""
    try:
        return list(check())
    except FabrollError as error:
        return findings_of(error)
