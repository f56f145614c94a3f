"""May these hosts go down now? Nothing disruptive is sent without a fresh yes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fabroll.hosts.parallel import Check, fresh_findings
from fabroll.hosts.systemd import read_inhibitors
from fabroll.hosts.waiting import now
from fabroll.model import events
from fabroll.model.changes import Change, Outstanding
from fabroll.model.commands import Output
from fabroll.model.errors import Refused, WaitExpired, checked
from fabroll.model.findings import Finding, errors_in
from fabroll.roll.drain import DrainedTurn
from fabroll.roll.topology import Topology
from fabroll.roll.turn import HostTurn
from fabroll.steps.reboot import check_inhibitors

_GRACE = 5.0  # Any finding gets this long to clear, since a peer can stumble over an election.


def cluster_checks(topology: Topology, hosts: Sequence[str]) -> list[Check]:
    """Whether each cluster can spare a batch. Its hosts share these, or B hosts would cost B times B."""
    concerned = topology.members_by_cluster(hosts).items()
    return [_check(topology, partial(cluster.may_leave, members)) for cluster, members in concerned]


def _check(topology: Topology, ask: Callable[[], Sequence[Finding]]) -> Check:
    return Check(lambda: topology.waive(checked(ask)))


class Gate:
    """One host's gate. To pass it costs nothing while every answer is fresh."""

    def __init__(self, turn: HostTurn, of_clusters: Sequence[Check]) -> None:
        topology = turn.changes.topology
        self._turn, self._checks = turn, list(of_clusters)
        if topology.settings.reboots:  # Only its own count, since the rest of its batch may be down already.
            host = topology.survey.hosts[turn.host]
            self._checks.append(_check(topology, lambda: check_inhibitors(host.name, read_inhibitors(host))))

    def pass_(self, also: Sequence[Check] = ()) -> None:
        """Return once every check has a fresh answer with no error in it, or raise `Refused`."""
        turn = self._turn
        for warning in await_no_errors(turn, lambda: fresh_findings([*also, *self._checks])):
            if warning not in turn.changes.recorder.progress.findings:
                turn.emit(events.Found(warning))
        turn.heed_stop()

    def expire(self) -> None:
        """For when the run itself has done something that may have changed the cluster."""
        for check in self._checks:
            check.expire()


@dataclass(frozen=True, kw_only=True)
class GatedTurn(DrainedTurn):
    """The only turn that a patch or a restart is given. Each of its changes passes the gate."""

    gate: Gate

    def apply(self, change: Change, *, check: bool = True) -> Output:
        made = Outstanding(self.host, self.cluster, change)
        also = [Check(lambda: checked(self._check_lock)), *self.drain.checks()]
        with self.changes.about_to_make(made):
            self.gate.pass_(also)
            self.emit(events.Changing(made))
        self.gate.pass_(also)  # It asks again only if the journal was slow to write.
        return self.changes.send(made, check=check)

    def _check_lock(self) -> list[Finding]:
        self.changes.confirm_lock(self.host)
        return []


def await_no_errors(turn: HostTurn, judge: Callable[[], list[Finding]]) -> list[Finding]:
    """Return the warnings once nothing stands in the way. Only what clears by itself is waited out."""
    last_clear = now()  # Of lasting errors.
    findings: list[Finding] = []

    def look() -> str | None:
        nonlocal last_clear
        findings[:] = dict.fromkeys(judge())
        if not turn.changes.topology.lasting_errors(findings):
            last_clear = now()
        elif now() - last_clear >= _GRACE:
            raise Refused.over(findings)
        return "; ".join(map(str, errors_in(findings))) or None

    try:
        turn.wait("the cluster to be able to spare it", look)
    except WaitExpired:
        if not errors_in(findings):  # Then it was a hold that waited in vain.
            raise
        raise Refused.over(findings) from None
    return findings
