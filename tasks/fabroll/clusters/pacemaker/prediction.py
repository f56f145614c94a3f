"""What the cluster would do, by its own scheduler, run on a private copy of the CIB on one of the nodes."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count

import msgspec

from fabroll.clusters.pacemaker import edits
from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.client import CRM_MON, NEXT_PART, Client, parsed, read_parts
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.constraints import with_bans, with_preferences
from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.reading.simulation import Action, read_actions, split_simulation
from fabroll.clusters.pacemaker.records import Ban
from fabroll.clusters.pacemaker.replicas import check_successors, electing_clones, elections, replicas
from fabroll.clusters.pacemaker.status import Node, Status
from fabroll.extension import Change, Command, Finding, Forecast, Host, HostError, script

# A killed run cannot clean up, so the next one does. /run is in memory and the folder is root's alone.
_OPEN = f"""\
find /run -maxdepth 1 -name 'fabroll-rehearsal.*' -mmin +60 -exec rm -rf {{}} +
folder=$(mktemp -d /run/fabroll-rehearsal.XXXXXX) || exit
cibadmin --query >"$folder/0.xml" || {{ rm -rf "$folder"; exit 1; }}
printf %s "$folder"
{NEXT_PART}
export CIB_file="$folder/0.xml"
{CRM_MON}"""

_STEP = f"""\
cd "$1" && cp "$2.xml" "$3-edited.xml" || exit
export CIB_shadow_dir="$1"
CIB_file=$1/$3-edited.xml sh -ec "$4" >/dev/null && crm_simulate -x "$3-edited.xml" -S -O "$3.xml" || exit
{NEXT_PART}
export CIB_file="$1/$3.xml"
{CRM_MON}"""


class SimulatedState(msgspec.Struct, frozen=True):
    """One state of the copy, and the actions that led to it."""

    number: int
    status: Status
    actions: tuple[Action, ...] = ()
    executed: tuple[str, ...] = ()


class PredictedDrain(msgspec.Struct, frozen=True):
    after: SimulatedState
    findings: Sequence[Finding]
    steering: Change | None = None  # Bans to apply first, and to lift once everything has moved.


class Simulator:
    """A context manager. Its drains take `clone` off a node, or else everything. Findings name nodes."""

    def __init__(self, client: Client, cib: Cib, clone: str | None = None) -> None:
        self._via, self._cib, self._clone, self._numbers = client.via, cib, clone, count(1)
        self._host, self._folder, self.start = client.ask(_copy_cib)

    def __enter__(self) -> Simulator:
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(HostError):
            self._host.ask(("rm", "-rf", "--", self._folder))

    def after(self, state: SimulatedState, commands: Sequence[Command]) -> SimulatedState:
        """Where the cluster would come to rest after these cibadmin commands."""
        number, lines = next(self._numbers), "\n".join(map(shlex.join, commands))
        step = script("crm_simulate", _STEP, self._folder, str(state.number), str(number), lines)
        text, status = read_parts(self._host, step, 2, once=True)
        actions, executed = parsed(self._host, text, read_actions), split_simulation(text).executed()
        return SimulatedState(number, parsed(self._host, status, read_status), actions, executed)

    def after_undoing(
        self, changes: Sequence[Change], before: Status, state: SimulatedState
    ) -> SimulatedState:
        """The changes led from `before` to `state`."""
        swaps = _score_swaps(self._cib, before, state.status)
        return self.after(state, [*swaps, *(change.undo or () for change in changes)])

    def drain(
        self, start: SimulatedState, nodes: Sequence[Node], pending: Collection[str] = ()
    ) -> PredictedDrain:
        """Steer away from `pending` nodes, which would have to hand over again, where that costs nothing."""
        before, leave = start.status, [change.command for change in self._taking_off(nodes)]
        elected = list(elections(self._cib, before, [node.name for node in nodes], self._clone))
        plain = self.after(start, [*leave, *elected])
        findings = self._judge(before, plain.status, nodes)
        wanted = [] if elected else self._steering_bans(before, plain.status, nodes, pending)
        while wanted:
            steering = edits.bans(edits.STEER, nodes[0], wanted, self._via)
            banned = self.after(start, [steering.command, *leave])
            if self._judge(before, banned.status, nodes) == findings:
                lifted = self.after_undoing([steering], before, banned)
                moves_more = len(banned.status.moves_since(before)) > len(plain.status.moves_since(before))
                if moves_more or lifted.status.moves_since(banned.status):
                    break
                return PredictedDrain(lifted, self._judge(before, lifted.status, nodes), steering)
            # What has nowhere else to go is let be, and the rest is tried again.
            placed = banned.status.primaries
            fewer = [ban for ban in wanted if ban.resource in placed]
            wanted = fewer if fewer != wanted else []
        return PredictedDrain(plain, findings)

    def roll(self, batches: Sequence[Sequence[Node]]) -> Forecast:
        """Each batch's drain, with its bans, and its return."""
        findings: list[Finding] = []
        moves: dict[str, list[str]] = defaultdict(list)
        counts: Counter[str] = Counter()

        def record(batch: Sequence[Node], before: Status, after: Status, when: str = "") -> None:
            leaving, moved = [node.name for node in batch], after.moves_since(before)
            elected = [moved[name] for name in electing_clones(self._cib, before) if name in moved]
            for name, (source, destination) in moved.items():
                counts[name] += 1
                if (source, destination) in elected:
                    destination = "the replica that is elected"  # Ours was only a stand-in.
                again = f" (move {counts[name]})" if counts[name] > 1 else ""
                if source in leaving:
                    moves[source].append(f"{name} to {destination}{again}")
                    continue
                moves[leaving[0]].append(f"{name} from {source} to {destination}{when}{again}")
                message = f"{name} will also move from {source} to {destination}{when}"
                finding = PacemakerCode.MOVES_AGAIN.finding(leaving[0], message)
                findings.append(with_preferences(finding, self._cib.constraint_ids, before, name))

        state = self.start
        for index, batch in enumerate(batches):
            if not state.status.active_on([node.name for node in batch], self._clone):
                findings += (it for node in batch for it in self._check_emptied(state.status, node.name))
                continue  # Nothing has to move, so there is nothing to simulate.
            drain = self.drain(state, batch, [it.name for later in batches[index + 1 :] for it in later])
            findings += drain.findings
            if drain.after.actions or drain.steering:  # Otherwise its return changes nothing either.
                back = self.after_undoing(self._taking_off(batch), state.status, drain.after)
                record(batch, state.status, drain.after.status)
                record(batch, drain.after.status, back.status, f" once {batch[0].name} is back")
                state = back
        return Forecast(findings, moves)

    def _taking_off(self, nodes: Sequence[Node]) -> list[Change]:
        return [edits.take_off(self._cib, node, self._via, self._clone) for node in nodes]

    def _steering_bans(
        self, before: Status, unsteered: Status, leaving: Sequence[Node], pending: Collection[str]
    ) -> list[Ban]:
        was, now, moving = before.primaries, unsteered.primaries, unsteered.moves_since(before)
        avoided = {*pending, *(node.name for node in leaving)}
        has_better_node = any(node.state == "online" and node.name not in avoided for node in before.nodes)
        if not has_better_node or all((now[name] - was[name]).isdisjoint(pending) for name in moving):
            return []
        roles = dict.fromkeys(before.promoted_clones, self._cib.promoted_role)
        return [
            Ban(name, node, roles.get(name)) for name in moving for node in pending if node not in was[name]
        ]

    def _judge(self, before: Status, after: Status, nodes: Sequence[Node]) -> list[Finding]:
        findings = [finding for node in nodes for finding in self._check_emptied(after, node.name)]
        if len(before.members) == 1:  # An outage by nature, and reported as that.
            return findings
        staying = {node.name for node in before.nodes} - {node.name for node in nodes}
        leaving = " and ".join(node.name for node in nodes)
        for clone in (unpromoted := after.unpromoted_since(before)):
            message = f"without {leaving}, {clone} would have no promoted instance"
            if clone in electing_clones(self._cib, before):
                message += ", since its agent elects one only while all the other instances run"
            finding = PacemakerCode.NO_FIT_REPLICA.finding(nodes[0].name, message)
            findings.append(with_bans(finding, before, [clone], staying))
        # What stops for want of a primary may yet run once the scores have caught up.
        if (lost := after.stopped_since(before)) and not unpromoted:
            message = f"without {leaving}, {', '.join(lost)} would have nowhere to run"
            finding = PacemakerCode.WOULD_STOP.finding(nodes[0].name, message)
            findings.append(with_bans(finding, before, lost, staying))
        return [*findings, *check_successors(self._cib, before, after)]

    def _check_emptied(self, after: Status, node: str) -> Iterator[Finding]:
        if self._clone is None and self._cib.standby_until_reboot.get(node) is False:
            message = (
                f"{node} has standby=off set until its next reboot, which would override fabroll's standby"
            )
            yield PacemakerCode.STANDBY_OVERRIDDEN.finding(node, message)
        elif stuck := after.active_on([node], self._clone):
            yield PacemakerCode.WOULD_NOT_DRAIN.finding(node, f"{', '.join(stuck)} would stay on {node}")


def _copy_cib(host: Host) -> tuple[Host, str, SimulatedState]:
    folder, status = read_parts(host, script("rehearsal", _OPEN), 2, once=True)
    return host, folder, SimulatedState(0, parsed(host, status, read_status))


def _score_swaps(cib: Cib, before: Status, after: Status) -> Iterator[Command]:
    """After a failover the agent gives the new primary the best score. The scheduler cannot know that."""
    led, leads = (set(replicas(cib, status, "Promoted")) for status in (before, after))
    was, now = ({it.name: it.score for it in changed} for changed in (led - leads, leads - led))
    for name, old in was.items():
        if old and (new := now.get(name)) and old != new:
            yield edits.set_score(new.id, max(old.value, new.value))
            yield edits.set_score(old.id, min(old.value, new.value))
