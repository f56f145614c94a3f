"""May these hosts go down now, and are they still drained? Nothing disruptive is sent without a fresh yes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

from fabroll.hosts.parallel import Check, each, fresh_findings, outside_the_look
from fabroll.hosts.systemd import read_inhibitors
from fabroll.hosts.waiting import now
from fabroll.model import events
from fabroll.model.changes import Change, Outstanding
from fabroll.model.cluster import Cluster
from fabroll.model.commands import Output
from fabroll.model.errors import FabrollError, Failed, HostCode, HostError, Refused, WaitExpired, checked
from fabroll.model.findings import Code, Finding, Rule, errors_in
from fabroll.model.sentences import and_list, run_together
from fabroll.roll.alerts import alert_checks
from fabroll.roll.topology import Topology
from fabroll.roll.turn import HostTurn
from fabroll.steps.reboot import check_inhibitors

_GRACE = 5.0  # Any finding gets this long to clear, since a peer can stumble over an election.
_MOST_DRAINS = 5
_RENEW_AFTER = 0.5  # Seconds. That is half of an answer's life, so the last one will usually still do.


class GateCode(Code):
    SKIP_LEAVES_TOO_FEW = Rule(
        "End the run with `abort`. If the skipped host is healthy and in service, allow this finding."
    )
    TARGET_UNREACHABLE = Rule(
        "Bring that host back and resume, or run the same command again with --skip HOST.", waivable=False
    )


def cluster_checks(
    topology: Topology, hosts: Sequence[str], also_out: Callable[[], Sequence[str]] = tuple
) -> list[Check]:
    """Whether each cluster can spare a batch. Its hosts share these, or B hosts would cost B times B."""
    concerned = topology.members_by_cluster(hosts).items()
    asks: list[Callable[[], Sequence[Finding]]] = [
        partial(it.may_leave, members) for it, members in concerned
    ]
    if lacking := [
        it for cluster, members in concerned for it in _check_enough_stay(topology, cluster, members)
    ]:
        asks.append(lambda: lacking)
    if silent := check_targets_answer(topology) if topology.settings.resume else []:
        asks.append(lambda: silent)
    return [_check(topology, ask) for ask in (*asks, *alert_checks(topology, hosts, also_out))]


def _check_enough_stay(topology: Topology, cluster: Cluster, leaving: Sequence[str]) -> list[Finding]:
    """For a type that only asks whether its other members are well, which --skip has excused them from."""
    skip, has_gate = topology.settings.skip, type(cluster).may_leave is not Cluster.may_leave
    voters = cluster.quorum_members
    absent = [
        it
        for it in skip
        if it in (*cluster.members, *voters) or (not voters and it in topology.survey.troubles)
    ]
    if cluster.counts_who_stays or not (has_gate and absent):
        return []
    staying = set(voters or cluster.members).difference(leaving, absent)
    if 2 * len(staying) > len(voters):
        return []
    message = (
        f"with {and_list(absent)} skipped, only {len(staying)} of the members of {cluster.name} would stay up"
    )
    return [GateCode.SKIP_LEAVES_TOO_FEW.finding(None, message)]


def check_targets_answer(topology: Topology) -> list[Finding]:
    """For a resumed run, which begins although some of its targets are down."""
    troubles = (topology.survey.troubles.get(entry.name) for entry in topology.survey.roster.targets)
    silent = (it for it in troubles if it and it.code == str(HostCode.UNREACHABLE))
    skip = topology.settings.skip
    return [GateCode.TARGET_UNREACHABLE.finding(it.host, it.message) for it in silent if it.host not in skip]


def host_checks(topology: Topology, name: str) -> list[Check]:
    """Those that a batch cannot share, since the rest of it may be down already."""
    host = topology.survey.hosts[name]
    inhibitors = _check(topology, lambda: check_inhibitors(name, read_inhibitors(host)))
    return [inhibitors] if topology.settings.reboots else []


def _check(topology: Topology, ask: Callable[[], Sequence[Finding]]) -> Check:
    return Check(lambda: topology.waive(checked(ask)))


class Gate:
    """To pass it costs nothing while every answer is fresh."""

    def __init__(self, turn: HostTurn, checks: Sequence[Check]) -> None:
        self._turn, self._checks = turn, checks
        self._renewed_at = now()

    def pass_(self, also: Sequence[Check] = ()) -> None:
        """Return once every check has a fresh answer with no error in it, or raise `Refused`."""
        turn, give_up_at = self._turn, inf
        findings: list[Finding] = []

        def look() -> str | None:
            nonlocal give_up_at
            findings[:] = dict.fromkeys(fresh_findings([*also, *self._checks]))
            is_lasting = turn.changes.topology.lasting_errors(findings)  # Others are waited out.
            give_up_at = min(give_up_at, now() + _GRACE) if is_lasting else inf
            if now() >= give_up_at or (is_lasting and turn.changes.has_lost_lock):
                raise Refused.over(findings)
            return run_together(map(str, errors_in(findings))) or None

        try:
            turn.wait(f"the cluster to be able to spare {turn.host}", look)
        except WaitExpired:
            if not errors_in(findings):  # Then it was a hold that waited in vain.
                raise
            raise Refused.over(findings) from None
        for warning in findings:
            if warning not in turn.changes.recorder.progress.findings:
                turn.emit(events.Found(warning))
        turn.heed_stop()

    def send(self, turn: HostTurn, change: Change, check: bool, also: Sequence[Check] = ()) -> Output:
        """Make a change once the lock, too, has a fresh answer, since either can keep the other waiting."""

        def check_lock() -> list[Finding]:
            turn.changes.confirm_lock(turn.host)
            return []

        made = Outstanding(turn.host, turn.cluster, change)
        also = [Check(partial(checked, check_lock)), *also]
        with turn.changes.about_to_make(made):
            self.pass_(also)
            turn.emit(events.Changing(made))
        self.pass_(also)  # It asks again only if the journal was slow to write.
        return turn.changes.send(made, check=check)

    def keep_fresh(self) -> None:
        """Ask ahead, during a wait that the gate follows. Only `pass_` judges the answers."""
        if now() - self._renewed_at > _RENEW_AFTER:
            self.expire()
            fresh_findings(self._checks)
            self._renewed_at = now()

    def expire(self) -> None:
        """For when the run itself has done something that may have changed the cluster."""
        self._renewed_at = now()
        for check in self._checks:
            check.expire()


class Drain:
    """Keeps a host out of service, although a balancer's reload or another operator may put it back."""

    def __init__(self, clusters: Sequence[Cluster], turn: HostTurn) -> None:
        self._clusters, self._turn = clusters, turn
        self._held_at = {cluster.name: now() for cluster in clusters}
        self._told: set[str] = set()

    def checks(self) -> list[Check]:
        """One for each cluster, which passes once the drain is seen to stand there."""
        return [Check(partial(self._hold, cluster)) for cluster in self._clusters]

    def keep_up(self) -> None:
        """For a host whose patch or restart is under way. To give up now would help nobody."""
        past = self._turn.changes.recorder.progress.hosts[self._turn.host]
        # A resume also waits for hosts that are back in service, and no gate has let those leave.
        if past.is_out:
            due = (it for it in self._clusters if now() - self._held_at[it.name] > it.hold_every)
            each(self._hold_or_tell, due)

    def _hold(self, cluster: Cluster) -> list[Finding]:
        for _ in range(_MOST_DRAINS):
            turn = replace(self._turn, cluster=cluster.name, waited_for=set())
            try:
                with outside_the_look():
                    cluster.hold(turn)
            except HostError as error:
                return [error.finding]
            finally:
                self._held_at[cluster.name] = now()
            if not turn.waited_for:  # Otherwise, what it saw before the wait is out of date.
                return []
        raise Failed(
            f"something undid the drain of {self._turn.host} {_MOST_DRAINS} times in a row. "
            "Is a balancer being reloaded?"
        )

    def _hold_or_tell(self, cluster: Cluster) -> None:
        try:
            self._hold(cluster)  # A host that cannot be asked may be the very one that reboots.
        except FabrollError as error:
            if cluster.name not in self._told:
                self._told.add(cluster.name)
                self._turn.note(f"fabroll could not check or renew the drain in {cluster.name}: {error}")


@dataclass(frozen=True, kw_only=True)
class DrainedTurn(HostTurn):
    """For the phases in which the host is out of service. Its waits keep the drain up."""

    drain: Drain

    def _between_looks(self) -> None:
        self.heed_stop()
        self.drain.keep_up()


@dataclass(frozen=True, kw_only=True)
class LeavingTurn(HostTurn):
    """For one hand-over or drain. Only its first change is gated, since a half-made move looks unwell."""

    gate: Gate
    applied: list[Change] = field(default_factory=list, init=False)

    def apply(self, change: Change, *, check: bool = True) -> Output:
        self.applied.append(change)
        return super().apply(change, check=check) if self.applied[1:] else self.gate.send(self, change, check)


@dataclass(frozen=True, kw_only=True)
class GatedTurn(DrainedTurn):
    """The only turn that a patch or a restart is given. Each of its changes passes the gate."""

    gate: Gate

    def apply(self, change: Change, *, check: bool = True) -> Output:
        return self.gate.send(self, change, check, self.drain.checks())


@dataclass(frozen=True, kw_only=True)
class TurnBeforeGate(DrainedTurn):
    """For a wait between two restarts, when the first is over. It spares the second a wait at the gate."""

    gate: Gate

    def _between_looks(self) -> None:
        super()._between_looks()
        self.gate.keep_fresh()  # A slow peer delays the next look, but it would delay the restart anyway.
