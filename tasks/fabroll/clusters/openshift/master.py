"""One master: whether it is ready, what runs on it, and how that is restarted."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from fabroll.clusters.openshift.facts import MASTER_RESTART, USE_CRIO, MasterFacts, surveyed_units
from fabroll.extension import (
    Change,
    Finding,
    OutcomeUnknown,
    Service,
    Survey,
    Turn,
    UnitRestart,
    check_client,
    check_units,
    gather_fresh,
    http,
    once_per_look,
    read_units,
    script,
)

# Its processes, its containers, and the older unit that master-restart prefers where there is one.
_POD_INSTANCES = """\
pgrep -f "^[^ ]*openshift start master $1( |\\$)" | sed 's/^/process-/'
if [ "$2" = crio ] || ! command -v docker >/dev/null; then
  crictl ps -q --label "io.kubernetes.container.name=$1" --label io.kubernetes.pod.namespace=kube-system
else
  docker ps -q -f "label=io.kubernetes.container.name=$1" -f label=io.kubernetes.pod.namespace=kube-system
fi 2>/dev/null
systemctl show --property=MainPID -- "$3" | grep -v '=0$'
exit 0"""


class Running(msgspec.Struct, frozen=True):
    instances: dict[str, str]  # By component. Each differs after a start.
    why_no_controllers: str | None


class Master:
    def __init__(self, survey: Survey, name: str, facts: MasterFacts) -> None:
        self.host, self.facts, self._host_facts = survey.hosts[name], facts, survey.facts[name]
        self.unit = f"{facts.service_prefix}-master"

    def ready_url(self, name: str) -> str:
        scheme = "https" if self.facts.api_use_ssl else "http"
        return f"{scheme}://{http.bracketed(name)}:{self.facts.api_port}/healthz/ready"

    @once_per_look
    def why_api_not_ready(self, floating: tuple[str, ...] = ()) -> str | None:
        """Asked at an address of the host itself, whatever its name resolves to, so no peer can answer."""
        own = [address for address in self._host_facts.addresses if address not in floating]
        address = self.facts.ip if self.facts.ip in own else next(iter(own), "127.0.0.1")
        return self._ask(self.facts.hostname, address)

    def why_cluster_not_ready(self, name: str) -> str | None:
        """At the cluster address. The certificate may not list a virtual IP, so the host's name stands in."""
        is_listed = name == self.facts.cluster_hostname
        return self._ask(name) if is_listed else self._ask(self.facts.hostname, name)

    def why_not_ready(self) -> str | None:
        no_api, no_controllers = gather_fresh(
            lambda: [self.why_api_not_ready()], lambda: [self.running().why_no_controllers]
        )
        return no_api or no_controllers

    def check_installed(self) -> list[Finding]:
        """An HTTP client, and the units."""
        known, wanted = surveyed_units(self._host_facts), [it.name for it in self._units()]
        units = [known[unit] for unit in wanted if unit in known]
        units += read_units(self.host, tuple(unit for unit in wanted if unit not in known))
        return [*check_client(self.host.name, self._host_facts), *check_units(self.host.name, units)]

    def services(self) -> Sequence[Service]:
        """The API, and then the controllers if they are apart."""
        return self._units() or [PodRestart(self, "api"), PodRestart(self, "controllers")]

    @once_per_look
    def running(self) -> Running:
        if not (restarts := self._units()):
            pods = self.services()
            api, controllers = gather_fresh(lambda: [pods[0].instance()], lambda: [pods[1].instance()])
            why_not = None if controllers else f"the controllers are not running on {self.host.name}"
            return Running({"api": api, "controllers": controllers}, why_not)
        units = read_units(self.host, tuple(restart.name for restart in restarts))
        stopped = len(units) > 1 and not restarts[1].runs(units[1])
        return Running({unit.name: unit.invocation for unit in units}, str(units[1]) if stopped else None)

    def _ask(self, name: str, address: str | None = None) -> str | None:
        request = http.Request(self.ready_url(name), address, self.facts.ca_file)
        return http.why_not_ok(self.host, self._host_facts, request)

    def _units(self) -> list[UnitRestart]:
        if self.facts.layout == "static-pods":
            return []
        if self.facts.layout != "split":
            return [_ApiUnitRestart(self, self.unit)]
        controllers = UnitRestart(self.host, f"{self.unit}-controllers", may_stay_activating=True)
        return [_ApiUnitRestart(self, f"{self.unit}-api"), controllers]


class _ApiUnitRestart(UnitRestart):
    """The controllers need the API, so its restart is not over until it is ready."""

    def __init__(self, master: Master, unit: str) -> None:
        super().__init__(master.host, unit)
        self._master = master

    def await_usable(self, turn: Turn) -> None:
        turn.wait(f"the API on {turn.host} to be ready", self._master.why_api_not_ready)


@dataclass
class PodRestart:
    """master-restart only stops the pod, and exits 0 even when it finds none, so it proves nothing."""

    master: Master
    name: str  # api or controllers
    runs_here = True
    _complaint: str = field(default="", init=False)

    def instance(self) -> str:
        host, unit = self.master.host, f"{self.master.unit}-{self.name}"
        runtime = "crio" if host.settings[USE_CRIO] else ""
        return " ".join(host.read(script("pod", _POD_INSTANCES, self.name, runtime, unit)).split())

    def restart(self, turn: Turn) -> None:
        host = self.master.host.name
        restart = Change(
            f"fabroll restarts the {self.name} pod on {host}", (host,), (MASTER_RESTART, self.name)
        )
        try:
            output = turn.apply(restart, check=False)
        except OutcomeUnknown:
            return  # The proof decides.
        self._complaint = "" if output.ok else f". master-restart said: {output.complaint}"

    def has_begun(self, before: str) -> bool:
        return set(self.instance().split()) != set(before.split())

    def prove(self, turn: Turn, before: str) -> None:
        def look() -> str | None:
            running = set(self.instance().split())
            if running & set(before.split()):
                return f"the old {self.name} process is still running{self._complaint}"
            return None if running else f"no {self.name} process is running"

        turn.wait(f"a new {self.name} process", look)

    def await_usable(self, turn: Turn) -> None:
        if self.name == "api":  # As for its unit.
            turn.wait(f"the API on {turn.host} to be ready", self.master.why_api_not_ready)
