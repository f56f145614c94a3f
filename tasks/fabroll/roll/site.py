"""The surveyed hosts together with the clusters found among them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from fabroll.clusters.grouping import independent_groups
from fabroll.clusters.kind import ClusterType
from fabroll.hosts.one_look import one_look
from fabroll.hosts.parallel import each
from fabroll.hosts.survey import Survey, take_survey
from fabroll.inventory.roster import Roster
from fabroll.inventory.waivers import Waivers
from fabroll.model.checks import findings_of
from fabroll.model.cluster import Cluster, Service
from fabroll.model.errors import FabrollError, UsageError
from fabroll.model.findings import Finding
from fabroll.roll.plan import Candidate, batch_sizes
from fabroll.roll.request import Request
from fabroll.steps import validate
from fabroll.steps.probe_local_host import find_own_host
from fabroll.steps.reboot import Reboot
from fabroll.steps.restart_services import services_of

T = TypeVar("T")


class Site:
    def __init__(self, survey: Survey, types: Iterable[type[ClusterType]], waivers: Waivers) -> None:
        self.survey, self.settings, self.waivers = survey, survey.settings, waivers
        self.own_host = find_own_host(survey) if survey.settings.reboots else None
        self.clusters: list[Cluster] = []
        self.discovery_findings: list[Finding] = []
        for kind in types:
            try:
                for found in kind.discover(survey, tuple(self.clusters)):  # Each is kept if the next fails.
                    if isinstance(found, Finding):
                        self.discovery_findings.append(found)
                    else:
                        self.clusters.append(found)
            except UsageError:
                raise
            except FabrollError as error:
                self.discovery_findings += findings_of(error)
        self._clusters_of: dict[str, list[Cluster]] = defaultdict(list)
        for cluster in sorted(self.clusters, key=lambda cluster: cluster.layer):
            for member in cluster.members:
                self._clusters_of[member].append(cluster)

    @classmethod
    def survey_for(cls, request: Request, roster: Roster) -> "Site":
        waivers = Waivers(roster.settings.allow)
        kinds = [kind for kind in request.cluster_types if kind.may_matter(roster)]
        probes = {key: code for kind in kinds for key, code in kind.probes.items()}
        survey = take_survey(roster, request.connect, probes | validate.probes_for(roster.settings))
        return cls(survey, kinds, waivers)

    @property
    def why_passed_by(self) -> str:
        return "it needs no reboot" if self.settings.reboots else "nothing to restart runs on it"

    def clusters_of(self, host: str) -> Sequence[Cluster]:
        """In the order in which they drain."""
        return self._clusters_of[host]

    def services_of(self, host: str) -> Sequence[Service]:
        clusters = self.clusters_of(host)
        if not self.settings.reboots:
            return services_of(host, clusters)
        is_plain = not any(cluster.judges_readiness for cluster in clusters)
        return [Reboot(self.survey.hosts[host], is_plain, is_own_host=host == self.own_host)]

    def ask_clusters(self, hosts: Iterable[str], ask: Callable[[Cluster, list[str]], T]) -> list[T]:
        """Ask each cluster, side by side and in one look, about those of the hosts that are its members."""
        concerned: dict[Cluster, list[str]] = defaultdict(list)
        for host in hosts:
            for cluster in self.clusters_of(host):
                concerned[cluster].append(host)
        with one_look():
            return each(lambda cluster: ask(cluster, concerned[cluster]), concerned)

    def candidates(self, hosts: Sequence[str]) -> list[Candidate]:
        """The hosts for the planner, before anyone has looked at how they stand."""
        return [self._candidates[host] for host in hosts]

    @cached_property
    def _candidates(self) -> dict[str, Candidate]:
        groups = independent_groups(self.survey.targets, self.clusters)
        group_of = {host: number for number, group in enumerate(groups) for host in group}
        sizes = batch_sizes(self.settings.batch, list(group_of.values()))
        return {
            host: Candidate(
                host,
                group_of[host],
                sizes[group_of[host]],
                self.survey.hosts[host].entry.batch_group or "",
                own=host == self.own_host,
            )
            for host in group_of
        }

    def look_at(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The same candidates, with how they stand now."""
        hosts = [candidate.host for candidate in candidates]
        standings = self.ask_clusters(hosts, lambda cluster, members: cluster.standing(members))
        return [
            replace(
                candidate,
                unhealthy=next(
                    (s.unhealthy[candidate.host] for s in standings if candidate.host in s.unhealthy), None
                ),
                weight=sum(standing.leaders.get(candidate.host, 0) for standing in standings),
            )
            for candidate in candidates
        ]
