"""One SSH connection."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import paramiko

from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Endpoint
from fabroll.hosts.ssh.host_keys import HostKeyJudge
from fabroll.hosts.ssh.listeners import Listeners
from fabroll.model.errors import Unreachable

WIRE_ERRORS = (paramiko.SSHException, OSError, EOFError)

_LEAST_SILENCE = 1.5
_HANDSHAKES_OF_SILENCE = 3
_KEEPALIVE_SECONDS = 5

# Paramiko logs a traceback for every connection that a booting host drops.
_LOG = logging.getLogger("fabroll.paramiko")
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


class _Transport(paramiko.Transport):
    preference: Callable[[str], tuple[bool, bool]]

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        """Paramiko's public way of ordering these always leaves certificates last."""
        return tuple(sorted(super().preferred_keys, key=self.preference))

    def run(self) -> None:
        try:
            super().run()
        except WIRE_ERRORS:  # From closing a tunnel whose jump host is gone, which would print a traceback.
            if self.completion_event:
                self.completion_event.set()


class Link:
    def __init__(self, host: str, endpoint: Endpoint, wire: socket.socket | paramiko.Channel) -> None:
        self._host = host
        self._endpoint = endpoint
        self._wire = wire
        self._route = ExitStack()
        self._closing = threading.Lock()
        self.transport = _Transport(wire, disabled_algorithms=endpoint.disabled_algorithms)
        self.transport.set_log_channel(_LOG.name)
        self.transport.banner_timeout = self.transport.handshake_timeout = endpoint.patience + 1
        self.transport.auth_timeout = endpoint.patience + 1
        self.listeners = Listeners()
        self.longest_silence = endpoint.patience  # What it takes to be given up for dead when idle.

    def shake_hands(self, judge: HostKeyJudge, deadline: Deadline) -> None:
        began, ended = time.monotonic(), threading.Event()
        self.transport.preference = judge.preference
        self.transport.start_client(ended)
        if not ended.wait(deadline.remaining) or deadline.passed:
            raise Unreachable(
                self._host, f"{self._endpoint} did not answer as an SSH server within {deadline}"
            )
        try:
            key = self.transport.get_remote_server_key()
        except paramiko.SSHException:
            raise self._handshake_failure() from None
        scaled = _HANDSHAKES_OF_SILENCE * (time.monotonic() - began)
        self.longest_silence = min(max(_LEAST_SILENCE, scaled), self._endpoint.patience)
        judge.check(key)

    def put_in_service(self, route: ExitStack) -> None:
        """`route` holds the socket, proxy command or jump host, and from now on is closed with the link."""
        self._route = route
        if self._closing.locked():  # The login ended just as its deadline struck.
            route.close()
        # Keeps NAT from forgetting a long command, and draws a reset from a host that has rebooted.
        self.transport.set_keepalive(_KEEPALIVE_SECONDS)

    def open_session(self, deadline: Deadline) -> paramiko.Channel:
        try:
            return self.transport.open_session(timeout=deadline.remaining)
        except WIRE_ERRORS:
            raise Unreachable(
                self._host, f"{self._endpoint} opened no session: {self._why(deadline)}"
            ) from None

    def ping(self, deadline: Deadline) -> None:
        """A refusal will do, since a jump host may allow no sessions."""
        try:
            self.open_session(deadline).close()
        except (Unreachable, *WIRE_ERRORS):
            if deadline.passed or not self.transport.is_active():
                raise Unreachable(self._host, f"{self._endpoint} is gone: {self._why(deadline)}") from None

    def open_tunnel(self, to: Endpoint, deadline: Deadline) -> paramiko.Channel:
        try:
            return self.transport.open_channel(
                "direct-tcpip", (to.hostname, to.port), ("127.0.0.1", 0), timeout=deadline.remaining
            )
        except WIRE_ERRORS as error:
            forbidden = isinstance(error, paramiko.ChannelException) and error.code == 1
            why = "forwarding is not allowed" if forbidden else self._why(deadline)
            raise Unreachable(self._host, f"cannot connect to {to}: {why}") from None

    def close(self) -> None:
        """Waits for nobody, and wakes every thread that is waiting on this connection."""
        if not self._closing.acquire(blocking=False):
            return
        with self._route, suppress(*WIRE_ERRORS):
            if isinstance(self._wire, socket.socket):
                with suppress(OSError):
                    self._wire.shutdown(socket.SHUT_RDWR)
            self.transport.close()

    def _why(self, deadline: Deadline) -> str:
        if deadline.passed:
            return f"no answer within {deadline}"
        return "refused" if self.transport.is_active() else "the connection was closed"

    def _handshake_failure(self) -> Unreachable:
        error = self.transport.get_exception()
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
            return Unreachable(
                self._host,
                f"{self._endpoint} has no algorithm in common with this client ({error})",
                "Give an old host an ECDSA or Ed25519 host key, or install `paramiko<5`.",
            )
        return Unreachable(self._host, f"{self._endpoint} closed the connection before the login")
