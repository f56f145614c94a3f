"""Finding the masters, in whichever arrangement they are."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from fabroll.clusters.openshift import facts, settings
from fabroll.clusters.openshift.active_passive import ActivePassiveMasters
from fabroll.clusters.openshift.codes import OpenShiftCode
from fabroll.clusters.openshift.native import NativeMasters
from fabroll.clusters.pacemaker.cluster import Pacemaker
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.extension import Cluster, ClusterType, Finding, Roster, Survey


class Masters(ClusterType):
    probes = facts.PROBES
    own_settings, own_codes = settings.SETTINGS, (OpenShiftCode,)
    setting_aliases: ClassVar = {"openshift_rolling_restart_mode": "mode"}

    @classmethod
    def check_roster(cls, roster: Roster) -> Iterator[str]:
        return settings.check_variables(roster)

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterator[Cluster | Finding]:
        known = facts.master_facts(survey)
        masters = {host: known[host] for host in survey.members if known[host].layout}
        if native := {host: master for host, master in masters.items() if master.layout != "pacemaker"}:
            yield NativeMasters(survey, native)
        managed = {host: master for host, master in masters.items() if host not in native}
        for pacemaker in (cluster for cluster in found if isinstance(cluster, Pacemaker)):
            if members := {host: managed.pop(host) for host in pacemaker.members if host in managed}:
                yield ActivePassiveMasters(survey, members, pacemaker)
        message = "its cluster method is pacemaker, but it is no Pacemaker node"
        yield from (PacemakerCode.NOT_PACEMAKER.finding(host, message) for host in managed)
        for host in (host for host in survey.members if facts.fact_file(survey.facts[host]) is None):
            yield OpenShiftCode.BAD_FACT_FILE.finding(host, "its openshift.fact is not JSON, and is ignored")
