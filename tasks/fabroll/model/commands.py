"""Commands are argument lists, so that a name or a value is never parsed as shell."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from invoke.context import Context

Command = tuple[str, ...]

# How a command may be sent. "alone": once, in a session of its own, as it might leave a process behind.
# "tidy": once, perhaps to a shell that others use after it. "harmless": so too, and perhaps twice.
Manner = Literal["alone", "tidy", "harmless"]


def script(name: str, text: str, *arguments: str) -> Command:
    """A POSIX shell script. `text` is code; data goes in `arguments`, which it sees as $1, $2..."""
    return ("sh", "-c", text, f"fabroll-{name}", *arguments)


def is_script(command: Command) -> bool:
    return command[:2] == ("sh", "-c") and len(command) > 3 and command[3].startswith("fabroll-")


def command_name(command: Command) -> str:
    """What to call a command in a message: the program, or the name given to a script."""
    return command[3].removeprefix("fabroll-") if is_script(command) else command[0]


@dataclass(frozen=True)
class Output:
    status: int
    stdout: str = ""
    stderr: str = ""

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def complaint(self) -> str:
        """The end of what a failed command said, on one line."""
        said = " ".join((self.stderr.strip() or self.stdout).split())[-400:]
        return f"{said} (exit {self.status})" if said else f"exit {self.status}"


class Shell(Protocol):
    """A way to run commands on one machine. Safe to share between threads."""

    def run(
        self,
        command: Command,
        *,
        timeout: float,
        root: bool = True,
        manner: Manner = "alone",
        stdin: str | None = None,
    ) -> Output:
        """Run to the end, connecting first if need be, and never take much longer than `timeout`.

        The command reads `stdin` and then the end of its input. That text is in no argument list or
        environment, so it may be a secret. Raises a `HostError` where there is no exit status to report.
        """

    def kept_connected(self) -> AbstractContextManager[object]:
        """Meanwhile, one more connection may stay open, so that a batch does not crowd out its own."""

    def fabric_connection(self) -> AbstractContextManager[Context]:
        """For the operator's own code: a `fabric.Connection` with this login, or a local Invoke `Context`.

        It connects at its first use, and again after a reboot. It never reads this process's input.
        """
