"""A standing connection to one machine: made on demand, shared between threads, replaced when stale."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.link import Link
from fabroll.hosts.ssh.pool import Pool
from fabroll.model.errors import HostError, Unreachable

T = TypeVar("T")


class Line:
    def __init__(self, host: str, dial: Callable[[Deadline], Link], pool: Pool, patience: float) -> None:
        self._host = host
        self._dial = dial
        self._pool = pool
        self._patience = patience
        self._dialling = threading.Lock()
        self._current: Link | None = None
        self._last_failure: HostError | None = None

    @contextmanager
    def borrow(self, begin: Callable[[Link, Deadline], T], deadline: Deadline) -> Iterator[tuple[Link, T]]:
        """A link on which `begin` has just worked, with its result.

        `begin` must be harmless to repeat: where it fails on an old link, it is tried on a new one.
        """
        link, result = self._hold(begin, deadline)
        try:
            yield link, result
        finally:
            self._pool.release(link)

    def retire(self, link: Link) -> bool:
        """Lend a borrowed link no more. Returns whether anyone else is still using it."""
        return self._pool.retire(link)

    def separate(self) -> "Line":
        """Another to the same host, with the same pinned key, that shares no connection with this one."""
        return Line(self._host, self._dial, Pool(), self._patience)

    def close(self) -> None:
        self._pool.close()

    def _hold(self, begin: Callable[[Link, Deadline], T], deadline: Deadline) -> tuple[Link, T]:
        while True:
            earlier_failure = self._last_failure
            if not self._dialling.acquire(timeout=deadline.remaining):
                raise Unreachable(self._host, f"no connection was made within {deadline}")
            try:
                link = self._current
                if not (link and self._pool.hold(link)):
                    return self._connect(begin, deadline, earlier_failure)
            finally:
                self._dialling.release()
            try:
                return link, self._begin_on(link, begin, deadline.within(link.longest_silence))
            except Unreachable:
                if deadline.passed:
                    raise

    def _connect(
        self, begin: Callable[[Link, Deadline], T], deadline: Deadline, earlier_failure: HostError | None
    ) -> tuple[Link, T]:
        failure = self._last_failure
        if failure and failure is not earlier_failure:  # Threads that queued behind it would fail in turn.
            raise type(failure)(self._host, failure.finding.message, failure.finding.remedy)
        try:
            link = self._dial(deadline)
            self._pool.add(link)
            # The first answer waits for the PAM session, which a booting host is slow to open.
            result = self._begin_on(link, begin, deadline.within(self._patience))
        except HostError as error:
            if not deadline.passed:  # Another thread may have more time.
                self._last_failure = error
            raise
        self._current = link
        return link, result

    def _begin_on(self, link: Link, begin: Callable[[Link, Deadline], T], deadline: Deadline) -> T:
        try:
            return begin(link, deadline)
        except BaseException:
            self._pool.retire(link)
            self._pool.release(link)
            raise
