"""The `Shell` for a host that is reached over SSH."""

import re
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import partial

import paramiko
from invoke.context import Context

from fabroll.hosts.envelope import Envelope, Sudo
from fabroll.hosts.hook_config import hook_config
from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Endpoint, resolve
from fabroll.hosts.ssh.exchange import Exchange, PasswordRefused
from fabroll.hosts.ssh.hook_connection import HookConnection
from fabroll.hosts.ssh.line import Line
from fabroll.hosts.ssh.link import Link
from fabroll.hosts.ssh.listeners import MOST_AT_WORK
from fabroll.hosts.ssh.options import Hop
from fabroll.hosts.ssh.passwords import Password
from fabroll.hosts.ssh.switchboard import Switchboard
from fabroll.model.commands import Command, Manner, Output
from fabroll.model.errors import NoRoot, Unreachable

_SUPERUSER = "root"
_PREPARATION_LIMIT = 30.0
_REQUIRETTY = re.compile("must have a (tty|terminal)")


class SshShell:
    def __init__(self, name: str, hop: Hop, switchboard: Switchboard, sudo_password: Password | None) -> None:
        self._name = name
        self._hop = hop
        self._switchboard = switchboard
        self._sudo_password = sudo_password
        self._resolving = threading.Lock()
        self._resolved: tuple[Endpoint, Line] | None = None
        self._sudo_needs_terminal = False
        self._sudo_has_worked = False
        self._sessions = threading.Semaphore(MOST_AT_WORK)
        self._keeps_shells, self._kept_shell_has_worked = True, False

    def run(
        self,
        command: Command,
        *,
        timeout: float,
        root: bool = True,
        manner: Manner = "alone",
        stdin: str | None = None,
    ) -> Output:
        deadline = Deadline(timeout)
        if not self._sessions.acquire(timeout=deadline.remaining):
            raise Unreachable(self._name, f"earlier commands left it no session within {deadline}")
        try:
            return self._run(command, deadline, root, manner if self._keeps_shells else "alone", stdin)
        finally:
            self._sessions.release()

    def kept_connected(self) -> AbstractContextManager[object]:
        return self._switchboard.pool.widened()

    def fabric_connection(self) -> AbstractContextManager[Context]:
        endpoint, line = self._resolve(Deadline(_PREPARATION_LIMIT))
        config = hook_config(
            self._hop.options.config, self._sudo_password.secret if self._sudo_password else None
        )
        return HookConnection(endpoint, config, line.separate(), self._try_sudo)

    def _try_sudo(self) -> bool:
        """Whether it needs a terminal. Fabric alone would try a wrong password on every host."""
        if not self._sudo_has_worked:
            self.run(("true",), timeout=_PREPARATION_LIMIT, manner="harmless")
        return self._sudo_needs_terminal

    def _run(
        self, command: Command, deadline: Deadline, root: bool, manner: Manner, stdin: str | None
    ) -> Output:
        endpoint, _ = self._resolve(deadline)
        if not root or endpoint.user == _SUPERUSER or self._hop.login.become is False:
            return self._send(Envelope(self._name, command, manner=manner, stdin=stdin), None, deadline)
        try:
            output = self._run_with_sudo(command, deadline, manner, stdin)
        except NoRoot as refusal:
            # A booting host may take logins before the directory that holds its sudo rules is up.
            refusal.worth_retrying = self._sudo_has_worked and not isinstance(refusal, PasswordRefused)
            raise
        self._sudo_has_worked = True
        return output

    def _resolve(self, deadline: Deadline) -> tuple[Endpoint, Line]:
        if not self._resolving.acquire(timeout=deadline.remaining):
            raise Unreachable(self._name, f"ssh_config was not read within {deadline}")
        try:
            if not self._resolved:
                endpoint = resolve(self._name, self._hop, deadline)
                self._resolved = endpoint, self._switchboard.line(self._name, endpoint)
            return self._resolved
        finally:
            self._resolving.release()

    def _run_with_sudo(
        self, command: Command, deadline: Deadline, manner: Manner, stdin: str | None
    ) -> Output:
        password = self._sudo_password
        sudo: Sudo = "may-prompt" if password else "without-password"
        if not self._sudo_needs_terminal:
            try:
                return self._send(
                    Envelope(self._name, command, sudo, manner=manner, stdin=stdin), password, deadline
                )
            except NoRoot as refusal:  # So the command has not run.
                if not _REQUIRETTY.search(str(refusal)):
                    raise
            self._sudo_needs_terminal = True
        return self._send(Envelope(self._name, command, sudo, terminal=True, stdin=stdin), password, deadline)

    def _send(self, envelope: Envelope, sudo_password: Password | None, deadline: Deadline) -> Output:
        endpoint, line = self._resolve(deadline)

        def begin(link: Link, patience: Deadline) -> Exchange:
            if not (listener := link.listeners.take(envelope.sudo) if envelope.shares_shell else None):
                return Exchange(self._open_session(link, patience), envelope, deadline)
            exchange = Exchange(listener, envelope, deadline)
            try:
                with patience.enforced_by(partial(_give_up, line, link, exchange)):
                    exchange.greet(patience)
            except Unreachable:
                self._keeps_shells &= self._kept_shell_has_worked  # A ForceCommand may pass no input on.
                raise
            self._kept_shell_has_worked = True
            return exchange

        with line.borrow(begin, deadline) as (link, exchange), ExitStack() as cleanup:
            cleanup.callback(exchange.close)
            if not exchange.is_sent:
                with deadline.within(endpoint.patience).enforced_by(partial(_give_up, line, link, exchange)):
                    exchange.send()
            exchange.wait_for_start(sudo_password)
            if envelope.input:  # Only now, or sudo might take it for the password.
                with deadline.enforced_by(partial(_give_up, line, link, exchange)):
                    exchange.send_input()
            output = exchange.finish()
            if envelope.shares_shell and link.listeners.keep(envelope.sudo, exchange.channel):
                cleanup.pop_all()
            return output

    def _open_session(self, link: Link, patience: Deadline) -> paramiko.Channel:
        try:
            return link.open_session(patience)
        except Unreachable:
            if link.transport.is_active() and not patience.passed:
                self._keeps_shells = False  # MaxSessions is too low to spare any.
            raise


def _give_up(line: Line, link: Link, exchange: Exchange) -> None:
    """Only closing the link frees a blocked write, but that would end other commands too."""
    is_shared = line.retire(link)
    (exchange if is_shared else link).close()
