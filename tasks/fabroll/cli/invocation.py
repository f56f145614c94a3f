"""One call of a task, from the command line or from Python."""

import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fabroll.clusters.builtin import cluster_types
from fabroll.clusters.kind import ClusterType
from fabroll.hosts.ssh import Connector
from fabroll.hosts.survey import Survey, take_survey
from fabroll.inventory.roster import Login
from fabroll.inventory.selection import parse_hosts
from fabroll.model.errors import Refused, UsageError
from fabroll.model.events import Event, Listener
from fabroll.roll.request import Request, StopSwitch
from fabroll.roll.site import Site


@dataclass
class Invocation:
    task: str
    connector: Connector
    config: Mapping[str, object]  # The fabroll: section of Fabric's or Invoke's configuration.
    flags: dict[str, object]  # Settings.
    arguments: dict[str, Any]  # What is particular to the task, such as --file.
    named: list[Login] = field(default_factory=list)
    own_types: Iterable[type[ClusterType]] = ()
    listeners: list[Listener] = field(default_factory=list)
    recall: Callable[[Sequence[Event]], None] = lambda past: None
    ask: Callable[[str], bool] | None = None
    stop: StopSwitch = field(default_factory=StopSwitch)

    @property
    def has_hosts(self) -> bool:
        return bool(self.named or "inventory" in self.flags)

    def name_hosts(self, connections: Sequence[Any], hosts: object) -> None:
        """From Fabric's connections, as `fab -H` and Python callers give them, or else from --hosts."""
        self.named = [self.connector.adopt(connection) for connection in connections]
        parse_hosts([login.address for login in self.named])  # Fabric takes anything for a name.
        if hosts is not None:
            if self.named:
                raise UsageError("the hosts are given twice, by -H or as connections, and by --hosts")
            if not (listed := parse_hosts(hosts)):
                raise UsageError("no hosts: --hosts is empty")
            self.named = listed

    def request(self, **fixed_flags: object) -> Request:
        program = ["fabroll"] if shutil.which("fabroll") else [sys.executable, "-m", "fabroll"]
        return Request(
            task=self.task,
            named=self.named,
            flags=self.flags | fixed_flags,
            connect=self.connector.shell,
            cluster_types=cluster_types(self.own_types),
            config=self.config,
            listeners=self.listeners,
            recall=self.recall,
            ask=self.ask,
            stop=self.stop,
            program=[*program, *self.connector.resume_flags()],
        )

    def survey(self, probes: Mapping[str, str]) -> Survey:
        return take_survey(self.request().roster(), self.connector.shell, probes)

    def complete_survey(self, probes: Mapping[str, str]) -> Survey:
        survey = self.survey(probes)
        if survey.troubles:
            raise Refused.over(survey.troubles.values())
        return survey

    def site(self, **fixed_flags: object) -> Site:
        request = self.request(**fixed_flags)
        return Site.survey_for(request, request.roster())
