"""May these hosts go down now?"""

import threading
from collections.abc import Callable, Sequence
from math import inf

from fabroll.hosts.parallel import gather
from fabroll.hosts.systemd import read_inhibitors
from fabroll.hosts.waiting import now
from fabroll.model import events
from fabroll.model.cluster import Look
from fabroll.model.errors import Refused, WaitExpired, checked
from fabroll.model.findings import Finding, errors_in
from fabroll.roll.topology import Topology
from fabroll.roll.turn import ClusterTurn
from fabroll.steps.reboot import check_inhibitors

_GRACE = 5.0  # Any finding gets this long to clear, since a peer can stumble over an election.
_FRESH_FOR = 1.0
_OUTDATED_AFTER = 5.0  # The few commands between the gate and the restart never take this long when well.


class BatchVerdict:
    """What the clusters say of one batch. Its hosts share each look, or B hosts would cost B times B."""

    def __init__(self, topology: Topology, hosts: Sequence[str]) -> None:
        self._topology, self._hosts = topology, hosts
        self._mutex = threading.Lock()
        self._looks_begun, self._reached_at = 0, -inf
        self._findings: list[Finding] = []

    def ask(self, *, fresh_will_do: bool) -> tuple[list[Finding], float]:
        """The findings and their time, from a look begun after this call or a fresh one that passed."""
        begun_before = self._looks_begun
        with self._mutex:
            is_good = fresh_will_do and _is_fresh(self._reached_at) and not errors_in(self._findings)
            if not is_good and (self._looks_begun == begun_before or self._reached_at == -inf):
                self._looks_begun, self._reached_at = self._looks_begun + 1, -inf
                self._findings = judge(self._topology, self._hosts)
                self._reached_at = now()
            return self._findings, self._reached_at


class Gate:
    """One turn's gate, which is asked again before each step that relies on it."""

    def __init__(self, topology: Topology, turn: ClusterTurn, verdict: BatchVerdict) -> None:
        self._topology, self._turn, self._verdict = topology, turn, verdict
        self._passed_at = -inf

    @property
    def is_outdated(self) -> bool:
        return now() - self._passed_at > _OUTDATED_AFTER

    def pass_unless_fresh(self) -> bool:
        """Says whether it had to look."""
        if is_stale := not _is_fresh(self._passed_at):
            self._pass(fresh_will_do=True)
        return is_stale

    def pass_now(self) -> None:
        self._pass(fresh_will_do=False)

    def _pass(self, *, fresh_will_do: bool) -> None:
        judged_at = -inf

        def ask_clusters() -> list[Finding]:
            nonlocal judged_at
            findings, judged_at = self._verdict.ask(fresh_will_do=fresh_will_do)
            return findings

        # Only this host's own inhibitors count, since the rest of its batch may be down already.
        checks = [ask_clusters, self._check_inhibitors] if self._topology.settings.reboots else [ask_clusters]
        self._turn.step("gate")
        for warning in pass_gate(self._topology, lambda: gather(*checks), self._turn.wait):
            self._turn.recorder.emit(events.Found(warning))
        self._passed_at = judged_at

    def _check_inhibitors(self) -> list[Finding]:
        host = self._turn.target
        return self._topology.waive(checked(lambda: check_inhibitors(host.name, read_inhibitors(host))))


def judge(topology: Topology, hosts: Sequence[str]) -> list[Finding]:
    """One fresh look at every cluster that the hosts belong to."""
    verdicts = topology.ask_clusters(
        hosts, lambda cluster, members: checked(lambda: cluster.may_leave(members))
    )
    return topology.waive(finding for verdict in verdicts for finding in verdict)


def pass_gate(
    topology: Topology, judgement: Callable[[], list[Finding]], wait: Callable[[str, Look], None]
) -> list[Finding]:
    """Return the warnings once nothing stands in the way. Only what clears by itself is waited out."""
    last_clear = now()  # Of lasting errors.
    findings: list[Finding] = []

    def look() -> str | None:
        nonlocal last_clear
        findings[:] = judgement()
        if not topology.lasting_errors(findings):
            last_clear = now()
        elif now() - last_clear >= _GRACE:
            raise Refused.over(findings)
        return "; ".join(map(str, errors_in(findings))) or None

    try:
        wait("the cluster to be able to spare it", look)
    except WaitExpired:
        raise Refused.over(findings) from None
    return findings


def _is_fresh(at: float) -> bool:
    return now() - at <= _FRESH_FOR
