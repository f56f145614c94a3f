"""Asking OpenSSH's own programs, which alone read its files exactly as `ssh` does."""

import subprocess

from fabroll.hosts.ssh.deadline import Deadline
from fabroll.model.commands import Command, Output
from fabroll.model.errors import Unreachable


def ask_openssh(host: str, command: Command, deadline: Deadline) -> Output:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=deadline.remaining,
            start_new_session=True,  # Out of reach of the operator's Ctrl-C.
        )
    except subprocess.TimeoutExpired:
        raise Unreachable(host, f"`{command[0]}` did not read its files within {deadline}") from None
    except (OSError, ValueError) as error:
        remedy = "Install the OpenSSH client on this machine."
        raise Unreachable(host, f"cannot run `{command[0]}`: {error}", remedy) from None
    return Output(done.returncode, done.stdout, done.stderr)
