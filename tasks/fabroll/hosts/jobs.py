"""Commands that systemd runs on our behalf, so that they outlive the connection and fabroll itself."""

import shlex
from dataclasses import dataclass

from fabroll.hosts.host import Host
from fabroll.model.changes import Change
from fabroll.model.commands import Command, Output, script

SECONDS_TO_DIE = 30  # After a job's time limit, for the signals to work.
_TIMED_OUT = (124, 137)
_OUTPUT_KEPT = 256 * 1024

# The command goes through a file because systemd would expand any $ in an argument.
# KillMode spares the daemons that an upgrade starts.
_START = """\
cd /run && mkdir -m 700 "$1" 2>/dev/null || exit 0
printf '%s\\n' "$2" >"$1/job"
systemd-run --unit="$1" --property=KillMode=process /bin/sh "/run/$1/job" || { rm -r "$1"; exit 1; }"""

_POLL = f"""\
cd "/run/$1" 2>/dev/null || {{ echo absent; exit; }}
systemctl is-active --quiet "$1" && [ ! -e status ] && {{ echo running; exit; }}
cat status 2>/dev/null || echo lost
tail -c {_OUTPUT_KEPT} output 2>/dev/null
exit 0"""

_DISCARD = """\
if systemctl is-active --quiet "$1" && [ ! -e "/run/$1/status" ]; then echo 'it still runs' >&2; exit 1; fi
rm -rf "/run/$1"\
"""


@dataclass(frozen=True)
class Job:
    """A host has one job of a name at a time. Starting it again before it is discarded does nothing."""

    host: Host
    name: str

    @property
    def _unit(self) -> str:
        return f"fabroll-{self.name}"

    def start(self, summary: str, command: Command, limit: float) -> Change:
        """The change that starts it. Undoing that deletes its files."""
        here = f"/run/{self._unit}"
        limited = shlex.join(("timeout", "--kill-after=10", f"{limit:g}", *command))
        body = (
            f"export HOME=~root\ncd\n{limited} >{here}/output 2>&1\n"
            f"echo $? >{here}/ending; mv {here}/ending {here}/status; exit 0"
        )
        start = script("job-start", _START, self._unit, body)
        discard = script("job-discard", _DISCARD, self._unit)
        by_hand = f"systemctl is-active {self._unit} || rm -r {here}"
        return Change(summary, (self.host.name,), start, discard, by_hand)

    def exists(self) -> bool:
        return self._poll()[0] != "absent"

    def outcome(self) -> Output:
        """How it ended. One that was killed, or lost in a reboot, has failed."""
        state, output = self._poll()
        if not state.isdigit():
            return Output(-1, output, "it ended without an exit status")
        return Output(int(state), output, "it ran out of time" if int(state) in _TIMED_OUT else "")

    def why_not_over(self) -> str | None:
        return "it still runs" if self._poll()[0] == "running" else None

    def _poll(self) -> tuple[str, str]:
        state, _, output = self.host.read(script("job-poll", _POLL, self._unit)).partition("\n")
        return state, output
