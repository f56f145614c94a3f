"""Commands that systemd runs on our behalf, so that they outlive the connection and fabroll itself."""

import shlex
from dataclasses import dataclass

from fabroll.hosts.host import Host
from fabroll.model.changes import Change
from fabroll.model.cluster import Turn
from fabroll.model.commands import Command, Output, script

SECONDS_TO_DIE = 30  # After a job's time limit, for the signals to work.
_TIMED_OUT = (124, 137)
_OUTPUT_KEPT = 256 * 1024

# The command goes through a file because systemd would expand any $ in an argument.
# KillMode spares the daemons that an upgrade starts. They keep the unit's name in use, so it is unique.
_START = """\
cd /run && mkdir -m 700 "$1" 2>/dev/null || exit 0
printf '%s\\n' "$2" >"$1/job"
unit=$1-$(date +%s)-$$
echo "$unit" >"$1/unit"
systemd-run --unit="$unit" --property=KillMode=process /bin/sh "/run/$1/job" || { rm -r "$1"; exit 1; }"""

# A job of the first release has no file named unit. Its unit has the name of its folder.
_RUNS = """systemctl is-active --quiet "$(cat "/run/$1/unit" 2>/dev/null || echo "$1")" &&
  [ ! -e "/run/$1/status" ]"""

_POLL = f"""\
cd "/run/$1" 2>/dev/null || {{ echo absent; exit; }}
{_RUNS} && {{ echo running; exit; }}
cat status 2>/dev/null || echo lost
tail -c {_OUTPUT_KEPT} output 2>/dev/null
exit 0"""

_DISCARD = f"""\
if {_RUNS}; then echo 'it still runs' >&2; exit 1; fi
rm -rf "/run/$1"\
"""


@dataclass(frozen=True)
class Job:
    """A host has one job of a name at a time. Starting it again before it is discarded does nothing."""

    host: Host
    name: str

    @property
    def _folder(self) -> str:
        return f"fabroll-{self.name}"

    def start(self, summary: str, command: Command, limit: float) -> Change:
        """The change that starts it. Undoing that deletes its files."""
        here = f"/run/{self._folder}"
        limited = shlex.join(("timeout", "--kill-after=10", f"{limit:g}", *command))
        body = (
            f"export HOME=~root\ncd\n{limited} >{here}/output 2>&1\n"
            f"echo $? >{here}/ending; mv {here}/ending {here}/status; exit 0"
        )
        start = script("job-start", _START, self._folder, body)
        discard = script("job-discard", _DISCARD, self._folder)
        by_hand = f"systemctl is-active $(cat {here}/unit) || rm -r {here}"
        return Change(summary, (self.host.name,), start, discard, by_hand)

    def launch(self, turn: Turn, summary: str, command: Command, limit: float) -> None:
        """Start it, unless this turn has. What an abandoned run has left under its name is not ours."""
        start = self.start(summary, command, limit)
        if not any(self._folder in change.command for change in turn.made()):
            turn.undo(start)
        turn.apply(start)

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
        state, _, output = self.host.read(script("job-poll", _POLL, self._folder)).partition("\n")
        return state, output
