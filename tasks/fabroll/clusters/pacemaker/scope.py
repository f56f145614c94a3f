"""What a run's settings ask of a Pacemaker cluster, and whether that can be done."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fabroll.clusters.pacemaker import placement
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.departure import Absence
from fabroll.clusters.pacemaker.lookup import active_node, instances
from fabroll.clusters.pacemaker.membership import Membership
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import Tools, View
from fabroll.extension import Finding, PeerCode, Setting, Survey, check_job_tools, values

RESOURCE = Setting[str | None](
    "resource",
    values.text,
    "The Pacemaker resource to act on (default: master).",
    default=None,
    scope="run",
    tasks=("rolling-restart", "restart-services", "validate", "pcs-move", "detect-active"),
)


@dataclass(frozen=True)
class Scope:
    survey: Survey
    units: frozenset[str]  # Those that systemd is asked to restart.
    drains: bool  # Whether nodes leave the cluster: they reboot, or their stack is restarted.
    resource: str | None  # The one to restart, where nodes stay.

    @classmethod
    def of(cls, survey: Survey, cluster: Membership, default_resource: str) -> Scope:
        hosts = cluster.tools.hosts.values()
        units = frozenset(unit.removesuffix(".service") for host in hosts for unit in host.settings.units)
        if survey.settings.reboots or not units.isdisjoint(cluster.stack):
            return cls(survey, units, drains=True, resource=None)
        implied = default_resource if cluster.cib.within(default_resource) and not units else None
        return cls(survey, units, drains=False, resource=survey.settings[RESOURCE] or implied)

    def absence(self, tools: Tools, status: Status) -> Absence | None:
        """None where nothing has to move."""
        if self.drains:
            return Absence(tools.via)
        part = instances(status, self.resource)[0] if self.resource else None
        return Absence(tools.via, placement.outermost(part)) if part and part.cloned else None

    def check(self, view: View, hosts: Sequence[str]) -> Iterator[Finding]:
        status = view.status
        if self.drains:
            if len(status.members) == 1:
                yield PeerCode.OUTAGE.finding(
                    status.members[0].name, "it is the only node, so this is an outage"
                )
            return
        for primitive in view.cib.primitives.values():
            standard, _, unit = primitive.agent.partition(":")
            if standard in ("systemd", "service", "lsb") and unit.removesuffix(".service") in self.units:
                yield PacemakerCode.UNIT_MANAGED.finding(None, f"{unit} is the resource {primitive.id}")
        if self.resource and any(self.survey.hosts[host].settings.while_drained for host in hosts):
            yield PacemakerCode.CANNOT_PATCH.finding(None, "restarting a resource drains no host to patch")
        if self.resource and not instances(status, self.resource)[0].cloned:
            node = active_node(status, self.resource)
            yield PeerCode.OUTAGE.finding(node, f"{self.resource} runs once, so its restart is an outage")
            for host in hosts:
                yield from check_job_tools(host, self.survey.facts[host])
