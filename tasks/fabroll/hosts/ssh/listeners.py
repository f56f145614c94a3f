"""Shells that one connection keeps listening between commands.

A new session costs two more round trips, a login shell and a sudo: most of what a short command takes.
"""

import threading

import paramiko

from fabroll.hosts.envelope import Sudo

# Together, the ten sessions that sshd allows a connection by default.
_MOST_KEPT, MOST_AT_WORK = 4, 6


class Listeners:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[Sudo, paramiko.Channel]] = []

    def take(self, sudo: Sudo) -> paramiko.Channel | None:
        with self._lock:
            self._idle = [(how, it) for how, it in self._idle if not (it.closed or it.eof_received)]
            place = next((place for place, (how, _) in enumerate(self._idle) if how == sudo), None)
            return None if place is None else self._idle.pop(place)[1]

    def keep(self, sudo: Sudo, channel: paramiko.Channel) -> bool:
        """False if there are enough already."""
        with self._lock:
            if has_room := len(self._idle) < _MOST_KEPT:
                self._idle.append((sudo, channel))
            return has_room
