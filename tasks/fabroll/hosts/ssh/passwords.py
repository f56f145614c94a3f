"""Passwords that are tried with care, since a wrong one tried on every host locks the account."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fabroll.hosts.ssh.deadline import Deadline


class Withheld(Exception):
    """The password was not sent. The message says why."""


class Password:
    """One host tries it first. After any refusal it goes only to hosts that have accepted it."""

    def __init__(self, secret: str) -> None:
        self.secret = secret
        self._changed = threading.Condition()
        self._on_trial: set[str] = set()
        self._accepted_by: set[str] = set()
        self._failed_on: str | None = None

    @contextmanager
    def trial(self, host: str, deadline: Deadline) -> Iterator[str]:
        """Lend the secret. A host's first trial has failed unless the block calls `accepted`."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._need_not_wait(host), deadline.remaining):
                raise Withheld("was still being tried on another connection")
            if self._failed_on and host not in self._accepted_by:
                raise Withheld(f"was not accepted by {self._failed_on}, so it is not tried again")
            self._on_trial.add(host)
        try:
            yield self.secret
        finally:
            with self._changed:
                self._on_trial.discard(host)
                if host not in self._accepted_by:
                    self._failed_on = host
                self._changed.notify_all()

    def accepted(self, host: str) -> None:
        with self._changed:
            self._accepted_by.add(host)

    def refused(self, host: str) -> None:
        """Overrule an earlier acceptance."""
        with self._changed:
            self._accepted_by.discard(host)

    def _need_not_wait(self, host: str) -> bool:
        if self._accepted_by:
            return host in self._accepted_by or host not in self._on_trial
        return not self._on_trial


class Passwords:
    """Gives all the hosts that share a secret the same `Password`."""

    def __init__(self) -> None:
        self._by_secret: dict[str, Password] = {}

    def guard(self, secret: str | None) -> Password | None:
        # YAML reads a password of digits as a number.
        return self._by_secret.setdefault(str(secret), Password(str(secret))) if secret else None
