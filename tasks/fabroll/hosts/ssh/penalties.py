"""Spacing out failed logins, so that sshd does not shut this machine out for them.

From OpenSSH 9.8, each connection that ends without a login adds seconds to a penalty that runs down in real
time. Once it is over a threshold, every connection from that address is dropped until it has run out.
"""

import re
import time

from fabroll.model.errors import HostError

# The defaults of PerSourcePenalties in sshd_config(5), in seconds: authfail, noauth and min.
_FAILED_LOGIN, _NO_LOGIN_TRIED, _THRESHOLD = 5.0, 1.0, 15.0
_FIRST_VERSION = (9, 8)
_MARGIN = 0.2  # Sshd counts from a moment that we cannot see.
# The threshold allows three tries at once. Spread out, they notice sooner that a boot has ended.
_FIRST_PAUSE, _SECOND_PAUSE = 0.2, 1.2


class Penalty:
    """This run's estimate of what one sshd holds against this machine."""

    def __init__(self) -> None:
        self._runs_out = self._next_try = 0.0
        self._failure: HostError | None = None

    def check(self) -> None:
        """Repeat the last failure, while a further one could cross the threshold."""
        if self._failure and time.monotonic() < self._next_try:
            raise self._failure.again()

    def add(self, failure: HostError, server_version: str, *, tried_login: bool) -> None:
        if not _penalises(server_version):
            return
        now = time.monotonic()
        seconds = max(self._runs_out - now, 0) + (_FAILED_LOGIN if tried_login else _NO_LOGIN_TRIED)
        self._failure, self._runs_out, self._next_try = failure, now + seconds, now + _pause(seconds)

    def forget(self) -> None:
        """For when sshd does not answer. By the time it does, it is a new one or the penalty has run out."""
        self._runs_out = 0.0


def _pause(penalty: float) -> float:
    if penalty <= _FAILED_LOGIN:
        return _FIRST_PAUSE
    return max(_SECOND_PAUSE, penalty + _FAILED_LOGIN + _MARGIN - _THRESHOLD)


def _penalises(server_version: str) -> bool:
    found = re.search(r"OpenSSH_(\d{1,4})\.(\d{1,4})", server_version)
    return found is not None and (int(found[1]), int(found[2])) >= _FIRST_VERSION
