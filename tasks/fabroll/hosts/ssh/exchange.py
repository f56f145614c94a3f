"""One command on one channel: send it, answer sudo if it asks, and read to the end."""

import os
import re
import shlex
import threading
from collections.abc import Callable
from contextlib import suppress

import paramiko

from fabroll.hosts.envelope import Envelope
from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.link import WIRE_ERRORS
from fabroll.hosts.ssh.passwords import Password, Withheld
from fabroll.model.commands import Output
from fabroll.model.errors import HostError, NoRoot, Unreachable

_CHUNK = 2**20
_FORBIDDEN_BY_SUDOERS = re.compile("not in the sudoers|not allowed to|may not run sudo")


class PasswordRefused(NoRoot):
    def __init__(self, host: str, reason: str) -> None:
        super().__init__(host, f"cannot become root: the sudo password {reason}", "Give the right password.")


class Exchange:
    def __init__(self, channel: paramiko.Channel, envelope: Envelope, deadline: Deadline) -> None:
        self.channel = channel
        self.is_sent = False
        self._envelope = envelope
        self._deadline = deadline
        self._activity = threading.Event()
        channel.in_buffer.set_event(self._activity)
        channel.in_stderr_buffer.set_event(self._activity)

    def greet(self, patience: Deadline) -> None:
        """See that a listening shell is alive. A harmless command goes along, to save a round trip."""
        envelope, whole, self._deadline = self._envelope, self._deadline, patience
        order = envelope.order if envelope.is_harmless else ""
        try:
            self.channel.sendall(os.fsencode(envelope.greeting + order))
            self._read_until(lambda: envelope.started)
        except (HostError, *WIRE_ERRORS):
            why = f"no answer within {patience}" if patience.passed else "the connection was closed"
            raise Unreachable(envelope.host, why) from None
        self._deadline, self.is_sent = whole, envelope.is_harmless

    def send(self) -> None:
        """May block until the channel is closed."""
        try:
            if self._envelope.terminal:
                self.channel.get_pty("dumb")
        except WIRE_ERRORS:
            raise Unreachable(self._envelope.host, "sudo needs a terminal, and sshd gave none") from None
        try:
            if self._envelope.started:
                self.channel.sendall(os.fsencode(self._envelope.order))
            else:
                self.channel.exec_command(os.fsencode(f"exec {shlex.join(self._envelope.argv)}"))
        except WIRE_ERRORS:
            raise self._envelope.unknown("was sent, but the host did not acknowledge it") from None

    def wait_for_start(self, sudo_password: Password | None) -> None:
        envelope = self._envelope
        self._read_until(lambda: envelope.started or bool(sudo_password and envelope.password_prompts))
        if sudo_password and not envelope.started:
            self._answer_sudo(sudo_password)

    def send_input(self) -> None:
        """May block until the channel is closed, which `finish` then reports."""
        with suppress(*WIRE_ERRORS):
            self.channel.sendall(self._envelope.input)

    def finish(self) -> Output:
        self._read_until(lambda: self._envelope.finished)
        return self._envelope.output()

    def close(self) -> None:
        with suppress(*WIRE_ERRORS):
            self.channel.close()

    def _answer_sudo(self, password: Password) -> None:
        envelope, host = self._envelope, self._envelope.host
        try:
            with password.trial(host, self._deadline) as secret:
                try:
                    self.channel.sendall(os.fsencode(f"{secret}\n"))
                    self._read_until(lambda: envelope.started or envelope.password_prompts > 1)
                except NoRoot as refusal:
                    if _FORBIDDEN_BY_SUDOERS.search(str(refusal)):
                        password.accepted(host)  # Sudo says so only after a right password.
                        raise
                except WIRE_ERRORS:
                    raise envelope.failure(-1) from None
                if not envelope.started:
                    password.refused(host)
                    raise PasswordRefused(host, "was refused")
                password.accepted(host)
        except Withheld as reason:
            raise PasswordRefused(host, str(reason)) from None

    def _read_until(self, enough: Callable[[], bool]) -> None:
        channel = self.channel
        while not enough():
            ended = channel.eof_received or channel.closed  # Read first, so that no last words are missed.
            if self._deadline.passed:
                raise self._overdue()
            if self._read_what_has_come():
                continue
            if ended:
                raise self._ending()
            self._activity.wait(self._deadline.remaining)

    def _read_what_has_come(self) -> bool:
        channel = self.channel
        try:
            if channel.recv_ready():
                self._envelope.receive("stdout", channel.recv(_CHUNK))
            elif channel.recv_stderr_ready():
                self._envelope.receive("stderr", channel.recv_stderr(_CHUNK))
            else:
                return False
        except WIRE_ERRORS:  # Reading sends a window adjustment.
            raise self._envelope.failure(-1) from None
        return True

    def _ending(self) -> HostError:
        self.channel.status_event.wait(0 if self._envelope.started else self._deadline.remaining)
        return self._envelope.failure(self.channel.exit_status)

    def _overdue(self) -> HostError:
        return self._envelope.unknown(f"did not end within {self._deadline}, and may still be running")
