"""A ProxyCommand behind a real socket. Paramiko's own wrapper polls, and misses the command's death."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from fabroll.model.errors import Unreachable


@contextmanager
def proxy_command(host: str, command: str) -> Iterator[socket.socket]:
    """A failure to connect through it gains whatever the command had to say."""
    with ExitStack() as resources:
        try:
            stderr = resources.enter_context(tempfile.TemporaryFile())
            ours, theirs = map(resources.enter_context, socket.socketpair())
            process = subprocess.Popen(
                command,
                shell=True,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=stderr,
                start_new_session=True,  # A first Ctrl-C must leave the connection up, to finish the step.
            )
        except OSError as error:
            raise Unreachable(host, f"cannot start its ProxyCommand: {error.strerror}") from None
        resources.callback(_end, process)
        theirs.close()
        try:
            yield ours
        except Unreachable as error:
            said = " ".join(os.pread(stderr.fileno(), 2**16, 0).decode(errors="replace").split())[-400:]
            if not said:
                raise
            reason = f"{error.finding.message}; its ProxyCommand said: {said}"
            raise type(error)(host, reason, error.finding.remedy) from None


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
