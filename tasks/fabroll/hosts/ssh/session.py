"""One command on one channel: send it, answer sudo if it asks, and read to the end."""

import os
import re
import shlex
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import paramiko

from fabroll.hosts.deadline import Deadline
from fabroll.hosts.ssh.connection import CONNECTION_ERRORS
from fabroll.hosts.ssh.login import Password, Withheld
from fabroll.hosts.wrapper import WrappedCommand
from fabroll.model.commands import Output
from fabroll.model.errors import HostError, NoRoot, Unreachable

_CHUNK = 2**20
_FORBIDDEN_BY_SUDOERS = re.compile("not in the sudoers|not allowed to|may not run sudo")


class PasswordRefused(NoRoot):
    def __init__(self, host: str, reason: str) -> None:
        super().__init__(host, f"cannot become root: the sudo password {reason}", "Give the right password.")


class Session:
    """`abort` is called from another thread, to free a write that blocks beyond its time limit."""

    def __init__(
        self,
        channel: paramiko.Channel,
        wrapped: WrappedCommand,
        deadline: Deadline,
        abort: Callable[["Session"], None],
    ) -> None:
        self.channel = channel
        self._wrapped = wrapped
        self._deadline = deadline
        self._abort = partial(abort, self)
        self._activity = threading.Event()
        channel.in_buffer.set_event(self._activity)
        channel.in_stderr_buffer.set_event(self._activity)

    def check_kept_shell(self, limit: Deadline) -> None:
        """See that it is alive. A harmless command goes along, to save a round trip."""
        wrapped, whole, self._deadline = self._wrapped, self._deadline, limit
        text = wrapped.liveness_check + (wrapped.shell_input if wrapped.is_harmless else "")
        try:
            with limit.enforced_by(self._abort):
                self.channel.sendall(os.fsencode(text))
                self._read_until(lambda: wrapped.started)
        except (HostError, *CONNECTION_ERRORS):
            why = f"no answer within {limit}" if limit.passed else "the connection was closed"
            raise Unreachable(wrapped.host, why) from None
        self._deadline = whole

    def run(self, sudo_password: Password | None, sending_timeout: float) -> Output:
        wrapped = self._wrapped
        if not (wrapped.started and wrapped.is_harmless):
            with self._deadline.within(sending_timeout).enforced_by(self._abort):
                self._send()
        self._read_until(lambda: wrapped.started or bool(sudo_password and wrapped.password_prompts))
        if sudo_password and not wrapped.started:
            self._answer_sudo(sudo_password)
        if wrapped.input:  # Only now, or sudo might take it for the password.
            with self._deadline.enforced_by(self._abort), suppress(*CONNECTION_ERRORS):
                self.channel.sendall(wrapped.input)
        self._read_until(lambda: wrapped.finished)
        return wrapped.output()

    def close(self) -> None:
        with suppress(*CONNECTION_ERRORS):
            self.channel.close()

    def _send(self) -> None:
        try:
            if self._wrapped.terminal:
                self.channel.get_pty("dumb")
        except CONNECTION_ERRORS:
            raise Unreachable(self._wrapped.host, "sudo needs a terminal, and sshd gave none") from None
        try:
            if self._wrapped.started:
                self.channel.sendall(os.fsencode(self._wrapped.shell_input))
            else:
                self.channel.exec_command(os.fsencode(f"exec {shlex.join(self._wrapped.argv)}"))
        except CONNECTION_ERRORS:
            raise self._wrapped.unknown("was sent, but the host did not acknowledge it") from None

    def _answer_sudo(self, password: Password) -> None:
        wrapped, host = self._wrapped, self._wrapped.host
        try:
            with password.trial(host, self._deadline) as secret:
                try:
                    self.channel.sendall(os.fsencode(f"{secret}\n"))
                    self._read_until(lambda: wrapped.started or wrapped.password_prompts > 1)
                except NoRoot as refusal:
                    if _FORBIDDEN_BY_SUDOERS.search(str(refusal)):
                        password.accepted(host)  # Sudo says so only after a right password.
                        raise
                except CONNECTION_ERRORS:
                    raise wrapped.failure(-1) from None
                if not wrapped.started:
                    password.refused(host)
                    raise PasswordRefused(host, "was refused")
                password.accepted(host)
        except Withheld as reason:
            raise PasswordRefused(host, str(reason)) from None

    def _read_until(self, enough: Callable[[], bool]) -> None:
        channel, wrapped, deadline = self.channel, self._wrapped, self._deadline
        while not enough():
            ended = channel.eof_received or channel.closed  # Read first, so that no last words are missed.
            if deadline.passed:
                raise wrapped.unknown(f"did not end within {deadline}, and may still be running")
            try:
                if channel.recv_ready():
                    wrapped.receive("stdout", channel.recv(_CHUNK))
                elif channel.recv_stderr_ready():
                    wrapped.receive("stderr", channel.recv_stderr(_CHUNK))
                elif ended:
                    channel.status_event.wait(0 if wrapped.started else deadline.remaining)
                    raise wrapped.failure(channel.exit_status)
                else:
                    self._activity.wait(deadline.remaining)
            except CONNECTION_ERRORS:  # Reading sends a window adjustment.
                raise wrapped.failure(-1) from None
