"""A systemd unit as something to restart."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fabroll.hosts.host import Host
from fabroll.hosts.systemd import Unit, read_unit
from fabroll.model.changes import Change
from fabroll.model.cluster import Turn
from fabroll.model.errors import Failed, OutcomeUnknown
from fabroll.model.findings import Code, Finding, Rule


class UnitCode(Code):
    UNIT_MISSING = Rule("Check the unit's name, and that it is installed and not masked.", waivable=False)


@dataclass
class UnitRestart:
    """Judged by the unit's new process and never by systemctl's exit status."""

    host: Host
    name: str
    may_stay_activating: bool = False  # For a daemon that never tells systemd that it has started.
    runs_here: bool = field(default=True, init=False)
    _complaint: str = field(default="", init=False)

    def instance(self) -> str:
        return self._unit().invocation

    def restart(self, turn: Turn) -> None:
        command = ("systemctl", "restart", "--no-block", "--", self.name)
        try:
            output = turn.apply(Change(f"restart {self.name}", (self.host.name,), command), check=False)
        except OutcomeUnknown:
            return  # Restarting sshd or the network can cost the connection. The proof decides.
        self._complaint = "" if output.ok else f"; systemctl said: {output.complaint}"

    def has_begun(self, before: str) -> bool:
        unit = self._unit()
        return unit.has_job or unit.invocation != before

    def prove(self, turn: Turn, before: str) -> None:
        def look() -> str | None:
            unit = self._unit()
            replaced = unit.invocation not in (before, "")
            if replaced and self.runs(unit):
                return None
            saw = f"{unit}{'' if replaced or not unit.active else ', but was not restarted'}{self._complaint}"
            if unit.at_rest:
                raise Failed(saw)
            return saw

        turn.wait(f"a new {self.name} process", look)

    def runs(self, unit: Unit) -> bool:
        return unit.active or (self.may_stay_activating and unit.has_process)

    def _unit(self) -> Unit:
        return read_unit(self.host, self.name)


def check_units(host: str, units: Iterable[Unit]) -> list[Finding]:
    return [UnitCode.UNIT_MISSING.finding(host, str(unit)) for unit in units if not unit.exists]
