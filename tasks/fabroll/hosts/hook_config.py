"""The Fabric configuration for hooks and checks, whose commands must keep away from the terminal."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

import fabric
from invoke.config import Config
from invoke.runners import Local, Runner


def hook_config(operators: Config | None, sudo_password: str | None) -> Config:
    """A copy of the operator's. `Config.clone` would parse ssh_config, which Paramiko cannot always do."""
    config: Config = fabric.Config(overrides=dict(operators.items()) if operators else {}, lazy=True)
    config.run.in_stream = False
    config.runners.update(local=_LocalRunner, remote=_RemoteRunner)
    config.sudo.password = sudo_password
    return config


class _EndingInput(Runner):
    def create_io_threads(self) -> Any:
        """Where nothing will be written, a command that reads gets the end of its input at once."""
        if not (self.streams["in"] or self.watchers or self.using_pty):
            self.close_proc_stdin()
        return super().create_io_threads()


class _RemoteRunner(_EndingInput, fabric.Remote):  # type: ignore[misc]
    pass


class _LocalRunner(_EndingInput, Local):
    """Gives each command a session of its own, out of reach of the operator's Ctrl-C."""

    def start(self, command: str, shell: str, env: dict[str, Any]) -> None:
        if self.using_pty:
            super().start(command, shell, env)
            return
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            (shell, "-c", command), env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid if self.using_pty else self.process.pid, signal.SIGKILL)
