"""Which connections are in use, and which to close."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fabroll.hosts.ssh.link import Link

MOST_OPEN = 32


class Pool:
    """A link that is in use is never closed to make room, so the limit is on those that stay open."""

    def __init__(self, limit: int = MOST_OPEN) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._users: dict[Link, int] = {}  # Least recently used first.
        self._retired: set[Link] = set()

    def add(self, link: Link) -> None:
        """Take in a new link, held once."""
        with self._lock:
            self._users[link] = 1
        self._trim()

    def hold(self, link: Link) -> bool:
        """Keep it open until `release`. False if it is no longer to be used."""
        with self._lock:
            usable = link in self._users and link not in self._retired
            if usable:
                self._users[link] += 1
            return usable

    def release(self, link: Link) -> None:
        with self._lock:
            if link in self._users:
                self._users[link] = self._users.pop(link) - 1
        self._trim()

    def retire(self, link: Link) -> bool:
        """Give a held link no new work, but let others finish theirs. Returns whether there are others."""
        with self._lock:
            if link in self._users:
                self._retired.add(link)
            return self._users.get(link, 0) > 1

    @contextmanager
    def widened(self) -> Iterator[None]:
        """Room for one more link."""
        with self._lock:
            self._limit += 1
        try:
            yield
        finally:
            with self._lock:
                self._limit -= 1

    def close(self) -> None:
        """Close every link now, in use or not."""
        with self._lock:
            links, self._users, self._retired = self._users, {}, set()
        for link in links:
            link.close()

    def _trim(self) -> None:
        while surplus := self._take_surplus():
            surplus.close()  # Outside the lock: it releases the link to its jump host.

    def _take_surplus(self) -> Link | None:
        with self._lock:
            idle = [link for link, users in self._users.items() if not users]
            unwanted = [link for link in idle if link in self._retired]
            for link in unwanted or (idle if len(self._users) > self._limit else ()):
                self._forget(link)
                return link
            return None

    def _forget(self, link: Link) -> None:
        self._users.pop(link, None)
        self._retired.discard(link)
