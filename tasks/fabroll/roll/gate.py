"""May these hosts go down now?"""

from collections.abc import Callable, Sequence

from fabroll.hosts.parallel import each
from fabroll.hosts.systemd import read_inhibitors
from fabroll.hosts.waiting import now
from fabroll.model.cluster import Look
from fabroll.model.errors import Refused, WaitExpired
from fabroll.model.findings import Finding, catalogue, errors_in
from fabroll.roll.site import Site, checked
from fabroll.steps.reboot import check_inhibitors

_GRACE = 5.0  # Any finding gets this long to clear, since a peer can stumble over an election.


def judge(site: Site, hosts: Sequence[str]) -> list[Finding]:
    """One fresh look at every cluster that the hosts belong to."""
    verdicts = site.ask_clusters(hosts, lambda cluster, members: checked(lambda: cluster.may_leave(members)))
    if site.settings.reboots:
        verdicts += each(lambda host: checked(lambda: _inhibitors(site, host)), hosts)
    return site.waivers.apply(finding for verdict in verdicts for finding in verdict)


def pass_gate(judgement: Callable[[], list[Finding]], wait: Callable[[str, Look], None]) -> list[Finding]:
    """Return the warnings once nothing stands in the way. Only what clears by itself is waited out."""
    start = now()
    findings: list[Finding] = []

    def look() -> str | None:
        findings[:] = judgement()
        if lasting_errors(findings) and now() - start >= _GRACE:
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
