"""Judge a Pacemaker cluster, live or from a saved status."""

from collections.abc import Sequence

from fabroll.clusters.pacemaker.health import Verdict, judge_status
from fabroll.clusters.pacemaker.membership import node_of, tools_for
from fabroll.clusters.pacemaker.reading import read_file, read_status
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import status_on
from fabroll.hosts.host import Host, first_answer
from fabroll.hosts.local import LocalShell
from fabroll.hosts.survey import Survey
from fabroll.inventory.roster import Entry, Login
from fabroll.inventory.settings import Settings
from fabroll.inventory.values import names
from fabroll.model.errors import HostError
from fabroll.model.findings import Finding

_HERE = "this machine"


def judge_pcs_status(status: str, masters: str | Sequence[str] = ()) -> Verdict:
    """A pure function of what pcs, crmsh or crm_mon printed, and the nodes that must be online members."""
    return judge_status(read_status(status), names(masters) if isinstance(masters, str) else masters)


def judge_file(path: str, masters: Sequence[str]) -> Verdict:
    return judge_pcs_status(read_file(path), masters)


def judge_hosts(survey: Survey) -> Verdict:
    troubles = tuple(survey.troubles.values())
    if not survey.members:
        return _unread(troubles)
    try:
        status = tools_for(survey).status()
    except HostError as error:
        return _unread((*troubles, error.finding))
    verdict = judge_status(status, [node_of(survey, host, status) for host in survey.members])
    return Verdict(status, (*troubles, *verdict.findings))


def judge_this_machine(settings: Settings) -> Verdict:
    """As we are, which is enough in the group haclient, and then through sudo."""
    entry = Entry(_HERE, Login(_HERE, local=True), settings)
    ways = [Host(entry, LocalShell(_HERE, become=become)) for become in (False, True)]
    try:
        return judge_status(first_answer(ways, status_on))
    except HostError as error:
        return _unread((error.finding,))


def _unread(findings: tuple[Finding, ...]) -> Verdict:
    return Verdict(Status(nodes=()), findings)
