"""Making a logged-in link to one endpoint, by whichever route it has."""

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import paramiko

from fabroll.hosts.ssh.authentication import Authentication
from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Endpoint
from fabroll.hosts.ssh.host_keys import HostKeyJudge
from fabroll.hosts.ssh.keyring import Keyring
from fabroll.hosts.ssh.line import Line
from fabroll.hosts.ssh.link import Link
from fabroll.hosts.ssh.passwords import Password
from fabroll.hosts.ssh.proxy_command import proxy_command
from fabroll.hosts.ssh.tcp import TcpDialer
from fabroll.model.errors import HostError, Unreachable


class Dialer:
    def __init__(
        self,
        host: str,
        endpoint: Endpoint,
        keyring: Keyring,
        password: Password | None,
        jump_host: Line | None,
    ) -> None:
        self._host = host
        self._endpoint = endpoint
        self._keyring = keyring
        self._password = password
        self._jump_host = jump_host
        self._tcp = TcpDialer(endpoint.hostname, endpoint.port, endpoint.family)
        self._judge: HostKeyJudge | None = None

    def dial(self, deadline: Deadline) -> Link:
        host, endpoint = self._host, self._endpoint
        self._judge = self._judge or HostKeyJudge(host, endpoint.trust, deadline.within(endpoint.patience))
        with ExitStack() as route:
            link = Link(host, endpoint, route.enter_context(self._wire(deadline)))
            route.callback(link.close)
            login = deadline.within(endpoint.patience)
            link.shake_hands(self._judge, login)
            with login.enforced_by(link.close):
                Authentication(host, endpoint, link.transport, login).log_in(self._keyring, self._password)
            link.put_in_service(route.pop_all())
            return link

    def _wire(self, deadline: Deadline) -> AbstractContextManager[socket.socket | paramiko.Channel]:
        if self._jump_host:
            return self._tunnel(self._jump_host, deadline)
        if isinstance(self._endpoint.via, str):
            return proxy_command(self._host, self._endpoint.via)
        phase = deadline.within(self._endpoint.patience)
        try:
            return self._tcp.dial(phase)
        except OSError as error:
            why = f"no answer within {phase}" if isinstance(error, TimeoutError) else error.strerror or error
            raise Unreachable(self._host, f"cannot connect to {self._endpoint}: {why}") from None

    @contextmanager
    def _tunnel(self, jump_host: Line, deadline: Deadline) -> Iterator[paramiko.Channel]:
        with ExitStack() as held:
            try:
                jump, _ = held.enter_context(jump_host.borrow(Link.ping, deadline))
                phase = deadline.within(self._endpoint.patience)
                try:
                    tunnel = jump.open_tunnel(self._endpoint, phase)
                finally:
                    if phase.passed:  # It is still trying, and would be left with an unused connection.
                        jump_host.retire(jump)
            except HostError as error:
                raise type(error)(self._host, f"jump host {error}", error.finding.remedy) from None
            yield tunnel
