"""May these hosts go down now?"""

from collections.abc import Callable, Sequence
from functools import partial

from fabroll.hosts.one_look import one_look
from fabroll.hosts.parallel import each
from fabroll.hosts.systemd import read_inhibitors
from fabroll.hosts.waiting import now
from fabroll.model import events
from fabroll.model.checks import checked
from fabroll.model.cluster import Look
from fabroll.model.errors import Refused, WaitExpired
from fabroll.model.findings import Finding, catalogue, errors_in
from fabroll.roll.site import Site
from fabroll.roll.turn import ClusterTurn
from fabroll.steps.reboot import check_inhibitors

_GRACE = 5.0  # Any finding gets this long to clear, since a peer can stumble over an election.
_FRESH_FOR = 1.0


class Gate:
    """One turn's gate, which is asked again before each step that relies on it."""

    def __init__(self, site: Site, turn: ClusterTurn) -> None:
        self._site, self._turn = site, turn
        self._passed_at: float | None = None

    def pass_unless_fresh(self) -> bool:
        """Says whether it had to look."""
        if self._passed_at is not None and now() - self._passed_at <= _FRESH_FOR:
            return False
        self.pass_now()
        return True

    def pass_now(self) -> None:
        self._turn.step("gate")
        for warning in pass_gate(lambda: judge(self._site, self._turn.leaving), self._turn.wait):
            self._turn.recorder.emit(events.Found(warning))
        self._passed_at = now()


def judge(site: Site, hosts: Sequence[str]) -> list[Finding]:
    """One fresh look at every cluster that the hosts belong to."""
    checks: list[Callable[[], Sequence[Finding]]] = [
        partial(cluster.may_leave, members) for cluster, members in site.by_cluster(hosts).items()
    ]
    if site.settings.reboots:
        checks += (partial(_inhibitors, site, host) for host in hosts)
    with one_look():
        verdicts = each(checked, checks)
    return site.waivers.apply(finding for verdict in verdicts for finding in verdict)


def pass_gate(judgement: Callable[[], list[Finding]], wait: Callable[[str, Look], None]) -> list[Finding]:
    """Return the warnings once nothing stands in the way. Only what clears by itself is waited out."""
    last_clear = now()  # Of lasting errors.
    findings: list[Finding] = []

    def look() -> str | None:
        nonlocal last_clear
        findings[:] = judgement()
        if not lasting_errors(findings):
            last_clear = now()
        elif now() - last_clear >= _GRACE:
            raise Refused.over(findings)
        return "; ".join(map(str, errors_in(findings))) or None

    try:
        wait("the cluster to be able to spare it", look)
    except WaitExpired:
        raise Refused.over(findings) from None
    return findings


def lasting_errors(findings: Sequence[Finding]) -> list[Finding]:
    rules = catalogue()
    return [
        error for error in errors_in(findings) if error.code not in rules or not rules[error.code].passing
    ]


def _inhibitors(site: Site, host: str) -> list[Finding]:
    return check_inhibitors(host, read_inhibitors(site.survey.hosts[host]))
