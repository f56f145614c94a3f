"""Restarting a resource through Pacemaker."""

import shlex
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from fabroll.clusters.pacemaker import edits, placement
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.evacuation import evacuate
from fabroll.clusters.pacemaker.lookup import instances
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools, View
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost, patience
from fabroll.extension import SECONDS_TO_DIE, Change, Failed, HostError, Job, Refused, Turn, read_unit, script

# $1 stops the rest of the arguments, and $2 lets them run again, however this script ends.
# A stop that fails leaves the resource active for good, so that ends the wait too.
_BOUNCE = """\
stop=$1 release=$2 looks=0
shift 2
trap 'eval "$release"' EXIT
trap 'exit 1' HUP INT TERM
failed="//lrm_rsc_op[@operation='stop'][@op-status!='-1'][@rc-code!='0']"
earlier=$(cibadmin --query --xpath "$failed" 2>/dev/null)
eval "$stop" || exit
for resource; do
  until where=$(crm_resource --quiet --locate --resource "$resource" 2>/dev/null) && [ -z "$where" ]; do
    if now=$(cibadmin --query --xpath "$failed" 2>/dev/null) && [ "$now" != "$earlier" ]; then
      echo "a stop failed, and $resource is still active" >&2
      exit 1
    fi
    if [ $((looks += 1)) -le 100 ]; then sleep 0.05; else sleep 1; fi
  done
done"""


@dataclass(frozen=True)
class _Instances:
    count: int
    starts: frozenset[str]  # Pacemaker's record of each start, and for a unit its invocation.


class ResourceRestart:
    """A clone loses one instance at a time. Anything else stops and starts, which is an outage."""

    def __init__(self, tools: Tools, host: str, name: str) -> None:
        self.name, self._tools, self._host = name, tools, tools.hosts[host]
        self._node, self._job = tools.nodes[host], Job(tools.hosts[host], "restart")
        self._before: View | None = None  # What else ran, and must run again afterwards.

    @property
    def runs_here(self) -> bool:
        status = self._tools.status()
        nodes = placement.members_running(status, instances(status, self.name))
        if not nodes:
            raise Refused.over([PacemakerCode.NOT_RUNNING_ONCE.finding(None, f"{self.name} runs on no node")])
        return self._node in (nodes if self._clone_in(status) else nodes[:1])

    def instance(self) -> str:
        self._before = self._tools.view()
        return msgspec.json.encode(self._instances(self._before)).decode()

    def restart(self, turn: Turn) -> None:
        before = self._before or self._tools.view()
        turn.undo_all()  # An earlier attempt's result is not ours.
        if clone := self._clone_in(before.status):
            try:
                evacuate(turn, self._tools, before, clone)
            finally:
                turn.undo_all()
            return
        primitives = [primitive.id for primitive in before.cib.within(self.name)]
        stop, release = shlex.join(edits.stop(self.name, primitives)), shlex.join(edits.RELEASE)
        bounce = script("bounce", _BOUNCE, stop, release, *primitives)
        turn.apply(self._stopped_by_job)
        turn.apply(self._job.start(f"{self.name} is being stopped and started", bounce, self._limit(before)))

    def has_begun(self, before: str) -> bool:
        return self._job.exists() or bool(self._instances(self._tools.view()).starts - _decode(before).starts)

    def prove(self, turn: Turn, before: str) -> None:
        old, baseline = _decode(before), self._before or self._tools.view()
        if not self._clone_in(baseline.status):
            self._await_stop(turn, baseline)
        all_there = nothing_lost(baseline.status)

        def goal(status: Status) -> str | None:
            return f"{self.name} has not started" if self._count(status) < old.count else all_there(status)

        await_rest(turn, self._tools, baseline, f"a new {self.name}", goal)
        if self._instances(self._tools.view()).starts & old.starts:
            raise Failed(f"{self.name} has not been restarted")

    def _await_stop(self, turn: Turn, before: View) -> None:
        def look() -> str | None:
            try:
                return self._job.why_not_over()
            except HostError:
                if self._is_lost():
                    raise Failed(f"{self._node} left the cluster while it stopped {self.name}") from None
                raise

        try:
            turn.wait(f"{self.name} to stop", look, limit=self._limit(before) + SECONDS_TO_DIE)
            if self._job.exists() and not (outcome := self._job.outcome()).ok:
                raise Failed(f"{self.name} could not be stopped: {outcome.complaint}")
        except Failed:
            turn.undo(self._stopped_by_job)
            with suppress(HostError):  # A resumed run must try again, not read this job's result again.
                turn.undo_all()
            raise

    @property
    def _stopped_by_job(self) -> Change:
        """The job lets the resource run again. Should its node die first, any other member can."""
        via = self._tools.without([self._host.name]).via
        return Change(f"{self.name} may be disabled", via, ("true",), edits.RELEASE)

    def _is_lost(self) -> bool:
        node = self._tools.without([self._host.name]).status().node(self._node)
        return node is None or node.state in ("offline", "unclean")

    def _limit(self, before: View) -> float:
        return max(self._host.settings.timeout, patience(before))

    def _clone_in(self, status: Status) -> str | None:
        part = instances(status, self.name)[0]
        return placement.outermost(part) if part.cloned else None

    def _count(self, status: Status) -> int:
        return sum(bool(part.nodes) and not part.failed for part in status.instances_of(self.name))

    def _instances(self, view: View) -> _Instances:
        starts, carried_by = set(), placement.carriers(view.status)
        for part in instances(view.status, self.name):
            for node in (it for it in part.nodes if carried_by.get(it, it) == self._node or not part.cloned):
                if key := view.cib.starts.get((part.name, node)):
                    starts.add(f"{part.name} {node} {key}")
                standard, _, unit = (part.agent or "").partition(":")
                if standard == "systemd" and (host := self._tools.hosts.get(self._tools.host_of(node) or "")):
                    starts.add(f"{unit} {node} {read_unit(host, unit).invocation}")
        return _Instances(self._count(view.status), frozenset(starts))


def _decode(before: str) -> _Instances:
    return msgspec.json.decode(before, type=_Instances)
