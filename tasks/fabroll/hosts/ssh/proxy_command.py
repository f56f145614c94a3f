"""A ProxyCommand behind a real socket. Paramiko's own wrapper polls, and misses the command's death."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress


class ProxyCommand:
    def __init__(self, command: str) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self.socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                command,
                shell=True,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._stderr,
                start_new_session=True,  # A first Ctrl-C must leave the connection up, to finish the step.
            )

    @property
    def complaint(self) -> str:
        self._stderr.seek(0)
        return " ".join(self._stderr.read(2**16).decode(errors="replace").split())[-400:]

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self.socket.close()
        self._stderr.close()
