"""Logging in over a transport whose host key has been checked."""

from collections.abc import Callable
from functools import partial

import paramiko

from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Endpoint
from fabroll.hosts.ssh.keyring import Keyring, agent_keys
from fabroll.hosts.ssh.link import WIRE_ERRORS
from fabroll.hosts.ssh.passwords import Password, Withheld
from fabroll.model.errors import LoginFailed, Unreachable


class Authentication:
    """One login: keys first, then the password, by whichever methods the server allows."""

    def __init__(
        self, host: str, endpoint: Endpoint, transport: paramiko.Transport, deadline: Deadline
    ) -> None:
        self._host = host
        self._endpoint = endpoint
        self._transport = transport
        self._deadline = deadline
        self._methods = ["publickey"]
        self._refused: list[str] = []
        self._remarks: list[str] = []

    def log_in(self, keyring: Keyring, password: Password | None) -> None:
        # Asking for no method gets the list of them. That is two round trips, so a key alone goes first.
        if password:
            self._attempt(self._transport.auth_none)
        if self._is_unfinished() and "publickey" in self._methods:
            self._offer_keys(keyring)
        if not password and self._is_unfinished():
            self._attempt(self._transport.auth_none)
        if password and self._is_unfinished() and {"password", "keyboard-interactive"} & set(self._methods):
            self._offer_password(password)
        if not self._transport.is_authenticated():
            raise self._failure()

    def _is_unfinished(self) -> bool:
        return self._transport.is_active() and not self._transport.is_authenticated()

    def _attempt(self, method: Callable[[str], list[str]]) -> bool:
        """Whether the server accepted it, though it may still want more."""
        try:
            self._methods = method(self._endpoint.user)
        except paramiko.BadAuthenticationType as refusal:
            self._methods = refusal.allowed_types
            return False
        except WIRE_ERRORS:
            return False
        return True

    def _offer_keys(self, keyring: Keyring) -> None:
        credentials = self._endpoint.credentials
        with agent_keys(credentials.agent_socket, self._deadline) as in_agent:
            for name, key in keyring.offers(credentials, in_agent):
                if isinstance(key, str):
                    self._remarks.append(f"{name} {key}")
                    continue
                accepted = self._attempt(partial(self._transport.auth_publickey, key=key))
                if not accepted and self._transport.is_active():
                    self._refused.append(name)
                if not self._is_unfinished() or "publickey" not in self._methods:
                    return

    def _offer_password(self, password: Password) -> None:
        try:
            with password.trial(self._host, self._deadline) as secret:
                if "password" in self._methods:
                    method = partial(self._transport.auth_password, password=secret, fallback=False)
                else:
                    method = partial(self._transport.auth_interactive, handler=_answering_once(secret))
                if self._attempt(method):
                    password.accepted(self._host)
                elif self._transport.is_active():
                    self._refused.append("the password")
        except Withheld as reason:
            self._remarks.append(f"the password {reason}")

    def _failure(self) -> Unreachable:
        if self._deadline.passed:
            return Unreachable(
                self._host, f"{self._endpoint} did not finish the login within {self._deadline}"
            )
        if self._transport.is_active():
            ending = f"it asks for {' or '.join(self._methods)}"
        elif self._refused:
            ending = "then it hung up, as sshd does after too many keys (set IdentitiesOnly)"
        else:
            return Unreachable(self._host, f"{self._endpoint} closed the connection during the login")
        refusals = [f"it refused {', '.join(self._refused)}"] if self._refused else []
        story = "; ".join((*self._remarks, *refusals, ending))
        return LoginFailed(self._host, f"cannot log in to {self._endpoint} as {self._endpoint.user}: {story}")


def _answering_once(secret: str) -> Callable[[str, str, list[tuple[str, bool]]], list[str]]:
    """A second question is for a one-time code, a new password or another try. None is ours to answer."""
    answers = iter([secret])
    return lambda _title, _instructions, prompts: ["" if shown else next(answers, "") for _, shown in prompts]
