"""From OpenShift 3.10 on, the master's components are static pods."""

from dataclasses import dataclass, field

from fabroll.clusters.openshift.facts import MASTER_RESTART
from fabroll.clusters.openshift.settings import USE_CRIO
from fabroll.extension import Change, Host, Turn, script

# Its processes, its containers, and the older unit that master-restart prefers where there is one.
_INSTANCES = """\
pgrep -f "^[^ ]*openshift start master $1( |\\$)" | sed 's/^/process-/'
if [ "$2" = crio ] || ! command -v docker >/dev/null; then
  crictl ps -q --label "io.kubernetes.container.name=$1" --label io.kubernetes.pod.namespace=kube-system
else
  docker ps -q -f "label=io.kubernetes.container.name=$1" -f label=io.kubernetes.pod.namespace=kube-system
fi 2>/dev/null
systemctl show --property=MainPID -- "$3" | grep -v '=0$'
exit 0"""


@dataclass
class PodRestart:
    """master-restart only stops the pod, and exits 0 even when it finds none, so it proves nothing."""

    host: Host
    name: str  # api or controllers
    unit: str
    runs_here: bool = field(default=True, init=False)

    def instance(self) -> str:
        runtime = "crio" if self.host.settings[USE_CRIO] else ""
        return " ".join(self.host.read(script("pod", _INSTANCES, self.name, runtime, self.unit)).split())

    def restart(self, turn: Turn) -> None:
        turn.apply(
            Change(f"restart {self.name}", (self.host.name,), (MASTER_RESTART, self.name)), check=False
        )

    def has_begun(self, before: str) -> bool:
        return set(self.instance().split()) != set(before.split())

    def prove(self, turn: Turn, before: str) -> None:
        def look() -> str | None:
            running = set(self.instance().split())
            if running & set(before.split()):
                return f"the old {self.name} still runs"
            return None if running else f"no {self.name} runs"

        turn.wait(f"a new {self.name} process", look)
