"""Restarting a resource through Pacemaker."""

import shlex
from dataclasses import dataclass, replace

import msgspec

from fabroll.clusters.pacemaker import edits, placement
from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.evacuation import evacuate
from fabroll.clusters.pacemaker.move import instances
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost, patience
from fabroll.hosts.jobs import SECONDS_TO_DIE, Job
from fabroll.hosts.systemd import read_unit
from fabroll.model.cluster import Turn
from fabroll.model.commands import script
from fabroll.model.errors import Failed

# $1 stops the rest of the arguments, and $2 lets them run again, however this script ends.
_BOUNCE = """\
stop=$1 release=$2
shift 2
trap 'eval "$release"' EXIT
trap 'exit 1' HUP INT TERM
eval "$stop" || exit
for resource; do
  until where=$(crm_resource --quiet --locate --resource "$resource" 2>/dev/null) && [ -z "$where" ]; do
    sleep 0.05
  done
done"""


@dataclass(frozen=True)
class _Instances:
    count: int
    starts: frozenset[str]  # Pacemaker's record of each start, and for a unit its invocation.


@dataclass
class ResourceRestart:
    """A clone loses one instance at a time. Anything else stops and starts, which is an outage."""

    tools: Tools
    host: str
    name: str
    runs_here: bool
    clone: str | None
    _before: Status  # What else ran, and must run again afterwards.

    def instance(self) -> str:
        self._before = self.tools.status()
        return msgspec.json.encode(self._instances(self._before)).decode()

    def restart(self, turn: Turn) -> None:
        if self.clone:
            try:
                evacuate(turn, self.tools, self.clone)
            finally:
                for ban in reversed(turn.made()):
                    turn.undo(ban)
            return
        cib = self.tools.cib()
        primitives = [primitive.id for primitive in cib.within(self.name)]
        stop, release = edits.stop(primitives)
        bounce = script("bounce", _BOUNCE, shlex.join(stop), shlex.join(release), *primitives)
        start = self._job.start(f"{self.name} is being stopped and started", bounce, self._stop_limit(cib))
        both = f"{shlex.join(start.undo or ())} && {shlex.join(release)}"
        start = replace(start, undo=script("after-bounce", both))
        turn.undo(start)  # An earlier attempt's result is not ours.
        turn.apply(start)

    def has_begun(self, before: str) -> bool:
        if not self.clone and self._job.exists():
            return True
        return bool(self._instances(self.tools.status()).starts - _decode(before).starts)

    def prove(self, turn: Turn, before: str) -> None:
        old, cib, baseline = _decode(before), self.tools.cib(), self._before
        if not self.clone and self._job.exists():
            limit = self._stop_limit(cib) + SECONDS_TO_DIE
            turn.wait(f"{self.name} to stop", self._job.why_not_over, limit=limit)
            if not (outcome := self._job.outcome()).ok:
                raise Failed(f"{self.name} could not be stopped: {outcome.complaint}")
        all_there = nothing_lost(baseline)

        def goal(status: Status) -> str | None:
            if _count(status, self.name) < old.count:
                return f"{self.name} has not started"
            if self._instances(status).starts & old.starts:
                return f"{self.name} has not been restarted"
            return all_there(status)

        await_rest(turn, self.tools, cib, baseline, f"a new {self.name}", goal)

    def _stop_limit(self, cib: Cib) -> float:
        return max(self.tools.hosts[self.host].settings.timeout, patience(cib, self._before))

    @property
    def _job(self) -> Job:
        return Job(self.tools.hosts[self.host], "restart")

    def _instances(self, status: Status) -> _Instances:
        cib, here = self.tools.cib(), self.tools.nodes[self.host]
        starts = set()
        for part in instances(status, self.name):
            for node in (node for node in part.nodes if node == here or not self.clone):
                if key := cib.starts.get((part.name, node)):
                    starts.add(f"{part.name} {node} {key}")
                standard, _, unit = (part.agent or "").partition(":")
                if standard == "systemd" and (host := self.tools.hosts.get(self.tools.host_of(node) or "")):
                    starts.add(f"{unit} {node} {read_unit(host, unit).invocation}")
        return _Instances(_count(status, self.name), frozenset(starts))


def restart_of(tools: Tools, status: Status, host: str, name: str) -> ResourceRestart:
    parts = instances(status, name)
    clone = placement.outermost(parts[0]) if parts[0].cloned else None
    nodes = [node for part in parts for node in part.nodes]
    runs_here = tools.nodes[host] in (nodes if clone else nodes[:1])
    return ResourceRestart(tools, host, name, runs_here, clone, status)


def _count(status: Status, name: str) -> int:
    return sum(bool(part.nodes) and not part.failed for part in status.instances_of(name))


def _decode(before: str) -> _Instances:
    return msgspec.json.decode(before, type=_Instances)
