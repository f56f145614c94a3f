"""The processes that make up a native master: the API, and then the controllers if they are apart."""

from collections.abc import Callable
from dataclasses import dataclass

from fabroll.clusters.openshift.facts import MasterFacts
from fabroll.clusters.openshift.static_pods import PodRestart
from fabroll.extension import Host, Service, Turn, UnitRestart, each, once_per_look, read_units


@dataclass(frozen=True)
class Running:
    instances: dict[str, str]  # By component. Each differs after a start.
    why_no_controllers: str | None


class Components:
    def __init__(self, host: Host, master: MasterFacts) -> None:
        self._host, self._master = host, master
        self._unit = f"{master.service_prefix}-master"

    def units(self) -> list[UnitRestart]:
        if self._master.layout == "static-pods":
            return []
        if self._master.layout == "single":
            return [UnitRestart(self._host, self._unit)]
        return [
            UnitRestart(self._host, f"{self._unit}-api"),
            UnitRestart(self._host, f"{self._unit}-controllers", may_stay_activating=True),
        ]

    def services(self, why_api_not_ready: Callable[[], str | None]) -> list[Service]:
        first, *rest = self.units() or self._pods()
        return [_ThenReady(first, why_api_not_ready), *rest]

    @once_per_look
    def running(self) -> Running:
        if not (restarts := self.units()):
            api, controllers = each(PodRestart.instance, self._pods())
            why_not = None if controllers else "the controllers do not run"
            return Running({"api": api, "controllers": controllers}, why_not)
        units = read_units(self._host, tuple(restart.name for restart in restarts))
        stopped = len(units) > 1 and not restarts[1].runs(units[1])
        return Running({unit.name: unit.invocation for unit in units}, str(units[1]) if stopped else None)

    def _pods(self) -> list[PodRestart]:
        return [PodRestart(self._host, part, f"{self._unit}-{part}") for part in ("api", "controllers")]


@dataclass(frozen=True)
class _ThenReady:
    """The controllers need the API, so its restart is not over until it is ready."""

    service: Service
    why_not_ready: Callable[[], str | None]
    runs_here = True

    @property
    def name(self) -> str:
        return self.service.name

    def instance(self) -> str:
        return self.service.instance()

    def restart(self, turn: Turn) -> None:
        self.service.restart(turn)

    def has_begun(self, before: str) -> bool:
        return self.service.has_begun(before)

    def prove(self, turn: Turn, before: str) -> None:
        self.service.prove(turn, before)
        turn.wait("the API", self.why_not_ready)
