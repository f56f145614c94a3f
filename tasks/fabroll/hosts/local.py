"""Commands on this machine, with the same manners as over SSH."""

import os
import select
import selectors
import subprocess
import time
from contextlib import AbstractContextManager, nullcontext, suppress

from fabroll.hosts.envelope import Envelope
from fabroll.model.commands import Command, Manner, Output
from fabroll.model.errors import Unreachable


class LocalShell:
    def __init__(self, name: str, *, become: bool = True) -> None:
        self._name = name
        self._become = become

    def run(
        self,
        command: Command,
        *,
        timeout: float,
        root: bool = True,
        manner: Manner = "alone",
        stdin: str | None = None,
    ) -> Output:
        needs_sudo = root and self._become and os.geteuid() != 0
        envelope = Envelope(self._name, command, "without-password" if needs_sudo else "never", stdin=stdin)
        try:
            process = subprocess.Popen(
                envelope.argv,
                executable="/bin/sh",
                stdin=subprocess.PIPE,
                bufsize=0,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            raise Unreachable(self._name, f"cannot start a shell: {error}") from None
        try:
            return _collect(process, envelope, time.monotonic() + timeout)
        except subprocess.TimeoutExpired:
            raise envelope.unknown(f"did not end within {timeout:.3g}s, and may still be running") from None
        finally:
            _dismiss(process)

    def kept_connected(self) -> AbstractContextManager[object]:
        return nullcontext()


def _collect(process: subprocess.Popen[bytes], envelope: Envelope, deadline: float) -> Output:
    assert process.stdin
    assert process.stdout
    assert process.stderr
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, "stdout")
        pipes.register(process.stderr, selectors.EVENT_READ, "stderr")
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        unsent = memoryview(envelope.input)  # `sudo -n` reads none of it.
        while not envelope.finished:
            remaining = deadline - time.monotonic()
            if remaining <= 0 or not pipes.get_map():
                raise envelope.failure(process.wait(remaining))
            for pipe, _ in pipes.select(remaining):
                if pipe.fileobj is process.stdin:
                    with suppress(BrokenPipeError):
                        if unsent := unsent[os.write(pipe.fd, unsent[: select.PIPE_BUF]) :]:
                            continue
                    pipes.unregister(process.stdin)
                    process.stdin.close()
                elif data := os.read(pipe.fd, 2**16):
                    envelope.receive(pipe.data, data)
                else:
                    pipes.unregister(pipe.fileobj)
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)  # Lets sudo close its session.
    return envelope.output()


def _dismiss(process: subprocess.Popen[bytes]) -> None:
    """End the wrapper. As over SSH, a command that is still running is left to finish."""
    for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
        pipe.close()
    with suppress(PermissionError):  # Sudo belongs to root.
        process.kill()
        process.wait()
