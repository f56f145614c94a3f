"""TCP connections that notice at once when a host is back."""

import socket
import sys
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from typing import Any

from fabroll.hosts.ssh.deadline import Deadline

_Address = tuple[socket.AddressFamily, tuple[Any, ...]]

_SHORTEST_ATTEMPT = 0.1
_ROUND_TRIPS_IN_AN_ATTEMPT = 4
_LAST_ATTEMPT = 1.0


class _PromptSocket(socket.socket):
    """Sshd leaves Nagle's algorithm on during a login, so each ACK that we delay costs 40 ms."""

    def recv(self, bufsize: int, flags: int = 0, /) -> bytes:
        data = super().recv(bufsize, flags)
        if sys.platform == "linux":
            self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data


class TcpDialer:
    """The kernel repeats an unanswered SYN after 1, 3 and 7 seconds, so short attempts notice sooner.

    They never overlap: two could both connect, and sshd penalises the one that does not log in.
    """

    def __init__(self, hostname: str, port: int, family: socket.AddressFamily) -> None:
        self._target = (hostname, port, family)
        self._round_trip: float | None = None

    def dial(self, deadline: Deadline) -> socket.socket:
        addresses = self._addresses(deadline)
        failure: OSError = TimeoutError()
        for allowance in self._allowances(deadline, len(addresses)):
            address = addresses.pop(0)
            try:
                return self._connect(address, allowance)
            except TimeoutError as silence:
                failure = silence
                addresses.append(address)
            except OSError as refusal:
                failure = refusal
                if not addresses:
                    break
        raise failure

    def _allowances(self, deadline: Deadline, address_count: int) -> Iterator[float]:
        if self._round_trip is not None:
            brief = max(_SHORTEST_ATTEMPT, _ROUND_TRIPS_IN_AN_ATTEMPT * self._round_trip)
            # Some time is kept for long attempts, in case the link has slowed.
            reserve = min(_LAST_ATTEMPT * address_count, deadline.remaining / 2)
            while deadline.remaining > reserve + brief:
                yield brief
        for addresses_left in range(address_count, 0, -1):
            yield max(deadline.remaining / addresses_left, 0.001)

    def _connect(self, address: _Address, allowance: float) -> socket.socket:
        family, where = address
        connection = _PromptSocket(family)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(allowance)
            began = time.monotonic()
            connection.connect(where)
        except BaseException:
            connection.close()
            raise
        took = time.monotonic() - began
        self._round_trip = min(took, self._round_trip or took)  # A longer one may include a lost SYN.
        return connection

    def _addresses(self, deadline: Deadline) -> list[_Address]:
        """The resolver takes no timeout, so it gets a thread that can be left behind."""
        answer: futures.Future[list[_Address]] = futures.Future()

        def ask() -> None:
            try:
                found = socket.getaddrinfo(*self._target, socket.SOCK_STREAM)
                answer.set_result([(family, where) for family, *_, where in found])
            except (OSError, UnicodeError) as error:
                answer.set_exception(OSError(f"the name does not resolve ({error.args[-1]})"))

        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(deadline.remaining)
        except futures.TimeoutError:
            raise OSError(f"the name did not resolve within {deadline}") from None
