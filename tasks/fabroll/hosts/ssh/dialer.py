"""Making a logged-in link to one endpoint, by whichever route it has."""

from __future__ import annotations

import socket
from contextlib import ExitStack, closing

import paramiko

from fabroll.hosts.ssh.authentication import Authentication
from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Endpoint
from fabroll.hosts.ssh.host_keys import HostKeyJudge
from fabroll.hosts.ssh.keyring import Keyring
from fabroll.hosts.ssh.line import Line
from fabroll.hosts.ssh.link import Link
from fabroll.hosts.ssh.passwords import Passwords
from fabroll.hosts.ssh.pool import Pool
from fabroll.hosts.ssh.proxy_command import ProxyCommand
from fabroll.hosts.ssh.tcp import TcpDialer
from fabroll.model.errors import HostError, Unreachable


class Switchboard:
    """What all the connections of a run share: the pool, the keys, the passwords and the jump hosts."""

    def __init__(self) -> None:
        self.pool = Pool()
        self.keyring = Keyring()
        self.login_passwords = Passwords()
        self._jump_hosts: dict[Endpoint, Line] = {}

    def line(self, host: str, endpoint: Endpoint) -> Line:
        return Line(host, _Dialer(host, endpoint, self).dial, self.pool, endpoint.patience)

    def jump_host(self, endpoint: Endpoint) -> Line:
        return self._jump_hosts.setdefault(endpoint, self.line(endpoint.hostname, endpoint))


class _Dialer:
    def __init__(self, host: str, endpoint: Endpoint, switchboard: Switchboard) -> None:
        self._host = host
        self._endpoint = endpoint
        self._switchboard = switchboard
        self._tcp = TcpDialer(endpoint.hostname, endpoint.port, endpoint.family)
        self._judge: HostKeyJudge | None = None

    def dial(self, deadline: Deadline) -> Link:
        endpoint, shared = self._endpoint, self._switchboard
        self._judge = self._judge or HostKeyJudge(
            self._host, endpoint.trust, deadline.within(endpoint.patience)
        )
        with ExitStack() as on_failure:
            release_wire = on_failure.enter_context(ExitStack())
            wire, proxy = self._open_wire(release_wire, deadline)
            link = Link(self._host, endpoint, wire, release_wire)
            on_failure.callback(link.close)
            login = deadline.within(endpoint.patience)
            try:
                link.shake_hands(self._judge, login)
            except Unreachable as error:
                if proxy and proxy.complaint:
                    reason = f"{error.finding.message}; its ProxyCommand said: {proxy.complaint}"
                    raise Unreachable(self._host, reason) from None
                raise
            with login.enforced_by(link.close):
                password = shared.login_passwords.guard(endpoint.credentials.password)
                Authentication(self._host, endpoint, link.transport, login).log_in(shared.keyring, password)
            link.keep_alive()
            on_failure.pop_all()
            return link

    def _open_wire(
        self, release: ExitStack, deadline: Deadline
    ) -> tuple[socket.socket | paramiko.Channel, ProxyCommand | None]:
        via, phase = self._endpoint.via, deadline.within(self._endpoint.patience)
        if isinstance(via, Endpoint):
            return self._tunnel(via, release, deadline), None
        try:
            if via:
                proxy = release.enter_context(closing(ProxyCommand(via)))
                return proxy.socket, proxy
            return release.enter_context(self._tcp.dial(phase)), None
        except OSError as error:
            why = f"no answer within {phase}" if isinstance(error, TimeoutError) else error.strerror or error
            raise Unreachable(self._host, f"cannot connect to {self._endpoint}: {why}") from None

    def _tunnel(self, via: Endpoint, release: ExitStack, deadline: Deadline) -> paramiko.Channel:
        pool, phase = self._switchboard.pool, None
        try:
            jump, _ = self._switchboard.jump_host(via).borrow(Link.ping, deadline)
            release.callback(pool.release, jump)
            phase = deadline.within(self._endpoint.patience)
            return jump.open_tunnel(self._endpoint, phase)
        except HostError as error:
            if phase and phase.passed:
                pool.retire(jump)  # It is still trying, and would be left with a connection that nobody uses.
            raise type(error)(self._host, f"jump host {error}", error.finding.remedy) from None
