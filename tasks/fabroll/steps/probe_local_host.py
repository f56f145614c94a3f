"""Is one of the hosts the machine that fabroll runs on?"""

from dataclasses import dataclass

from fabroll.hosts.facts import Boot, Facts, own_boot
from fabroll.hosts.survey import Survey
from fabroll.model.findings import Code, Finding, Rule


class LocalCode(Code):
    OWN_HOST = Rule("When it is back, log in and run the resume command that is printed.", "warning")
    OWN_HOST_UNCONFIRMED = Rule("Run from a terminal and answer the question, or pass --yes.", waivable=False)


@dataclass(frozen=True)
class LocalHost:
    local_host: str | None  # The one among the hosts that fabroll runs on.
    findings: list[Finding]


def probe(survey: Survey) -> LocalHost:
    own = find_own_host(survey)
    return LocalHost(
        own, [*survey.unreached, *([own_host_warning(own)] if own and survey.settings.reboots else [])]
    )


def own_host_warning(host: str) -> Finding:
    return LocalCode.OWN_HOST.finding(
        host, "fabroll runs on it, so it is rebooted last, which ends this command"
    )


def find_own_host(survey: Survey) -> str | None:
    """Names prove nothing, so this compares boots."""
    here = own_boot()
    targets = (entry.name for entry in survey.roster.targets if entry.name in survey.facts)
    return next((host for host in targets if here and carries(survey.facts[host], here)), None)


def carries(facts: Facts, here: Boot) -> bool:
    """Whether rebooting that host ends this boot: it is this system, or this is a container on it."""
    if facts.boot is None:
        return False
    return facts.boot.is_same_boot(here) if facts.container else facts.boot.id == here.id
