"""A Fabric connection that logs in as fabroll does."""

from collections.abc import Callable
from contextlib import ExitStack
from math import inf
from typing import Any, TypeVar

import fabric
import paramiko
from invoke.config import Config

from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Endpoint
from fabroll.hosts.ssh.line import Line
from fabroll.hosts.ssh.link import Link

T = TypeVar("T")


class HookConnection(fabric.Connection):  # type: ignore[misc]
    """Fabric's own login would accept any host key, and misread ssh_config."""

    def __init__(
        self, endpoint: Endpoint, config: Config, line: Line, sudo_needs_terminal: Callable[[], bool]
    ) -> None:
        super().__init__(endpoint.hostname, endpoint.user, endpoint.port, config, gateway=False)
        # Plain assignment would write to the configuration.
        self._set(_line=line, _borrowed=ExitStack(), _sudo_needs_terminal=sudo_needs_terminal)

    def open(self) -> None:
        if not self.is_connected:
            self._borrow(Link.ping)

    def create_session(self) -> paramiko.Channel:
        channel = self._borrow(Link.open_session)
        if self.forward_agent:
            self._agent_handler = paramiko.agent.AgentRequestHandler(channel)
        return channel

    def sudo(self, command: str, **kwargs: Any) -> Any:
        if "password" not in kwargs and self._sudo_needs_terminal():
            kwargs.setdefault("pty", True)
        return super().sudo(command, **kwargs)

    def close(self) -> None:
        with self._borrowed:
            if self._agent_handler:
                self._agent_handler.close()
        self._line.close()

    def _borrow(self, begin: Callable[[Link, Deadline], T]) -> T:
        """Held until `close`, since a command may still be running. Each phase has its own time limit."""
        result: T
        link, result = self._borrowed.enter_context(self._line.borrow(begin, Deadline(inf)))
        if link.transport is not self.transport:
            self._set(transport=link.transport, _sftp=None)
            self.client._transport = link.transport
        return result
