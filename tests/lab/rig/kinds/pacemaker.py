"""Corosync and Pacemaker, with a virtual IP as the cluster address."""

from dataclasses import dataclass
from xml.etree import ElementTree

from ..addresses import VIRTUAL_IPS, full_name
from ..software import corosync, nginx, openshift
from ..software.cib import FINISH_FORMING, Cib, operation, primitive
from .kind import Kind
from .resources import RESOURCE_SETS

_ARBITER = "arbiter"
_FENCING_LOG = "/var/log/fence_recorder.log"


@dataclass(frozen=True)
class PacemakerStack(Kind):
    """A cluster whatever its resources."""

    nodes: int = 3  # Up to five. Two get two_node, unless one of the next two options decides ties.
    auto_tie_breaker: bool = False
    quorum_device: bool = False  # For two nodes. It runs on a further host, "arbiter".
    start_at_boot: bool = True
    fencing: bool = False  # By an agent that only records what it is asked: see `fenced`.
    pcs_and_crmsh: bool = True

    cluster_address = VIRTUAL_IPS[0]

    @property
    def masters(self):
        return tuple(f"m{number}" for number in range(1, self.nodes + 1))

    @property
    def other_hosts(self):
        return (_ARBITER,) if self.quorum_device else ()

    @property
    def _stack_units(self):
        return ("corosync", "pacemaker", *(["corosync-qdevice"] if self.quorum_device else []))

    def install_stack(self, disks, cib):
        cib.set_fencing(self.fencing)
        if self.fencing:
            targets = " ".join(map(full_name, self.masters))
            monitor = operation("monitor", "60s")
            cib.add(primitive("fence", "stonith:fence_recorder", monitor, pcmk_host_list=targets))
        arbiter = _ARBITER if self.quorum_device else None
        if arbiter:
            corosync.install_arbiter(disks[arbiter])
        for disk in (disks[master] for master in self.masters):
            corosync.install(disk, self.masters, auto_tie_breaker=self.auto_tie_breaker, arbiter=arbiter)
            cib.install(disk)
            disk.install_program("fence_recorder.sh", "/usr/sbin/fence_recorder")
            if self.start_at_boot:
                disk.enable(*self._stack_units)
            if not self.pcs_and_crmsh:
                disk.shell("rm $(command -v pcs) $(command -v crm)")

    def form(self, lab):
        for master in self.masters:
            lab.on(master, f"systemctl start --no-block {' '.join(self._stack_units)}")
        lab.eventually(lambda: self._all_online(lab), "every node to be online", interval=0.25)
        lab.on("m1", FINISH_FORMING)

    def is_healthy(self, lab):
        return lab.answering() and self._all_online(lab) and self._all_running(lab) and self._is_idle(lab)

    def status(self, lab):
        """The root element of crm_mon's XML."""
        return ElementTree.fromstring(lab.on("m1", "crm_mon -1 --inactive --output-as=xml"))

    def configuration(self, lab):
        """The CIB's configuration section as text, to compare before and after."""
        return lab.on("m1", "cibadmin --query --scope configuration")

    def running_on(self, lab, resource):
        nodes = self.status(lab).iterfind(f"resources//resource[@id='{resource}']/node")
        return sorted(node.get("name") for node in nodes)

    def in_standby(self, lab):
        return [node.get("name") for node in self.status(lab).iterfind("nodes/node[@standby='true']")]

    def wait_until_idle(self, lab):
        lab.eventually(lambda: self._is_idle(lab), "the cluster to be idle")

    def fenced(self, lab):
        """The target of each fencing request that a host which is now on has received."""
        logs = (lab.on(master, f"cat {_FENCING_LOG}", check=False) for master in self.masters)
        return [target for log in logs for target in log.split()]

    def _all_online(self, lab):
        status = self.status(lab)
        has_quorum = status.find("summary/current_dc[@with_quorum='true']") is not None
        return (
            has_quorum and len(status.findall("nodes/node[@online='true'][@pending='false']")) == self.nodes
        )

    def _all_running(self, lab):
        return all(
            resource.get("active") == "true" for resource in self.status(lab).iterfind("resources//resource")
        )

    def _is_idle(self, lab):
        coordinator = self.status(lab).find("summary/current_dc").get("name")
        return "S_IDLE" in lab.on("m1", f"crmadmin --status={coordinator} 2>&1")


@dataclass(frozen=True)
class Pacemaker(PacemakerStack):
    resources: str = "openshift"  # A key of RESOURCE_SETS. The others put nothing of OpenShift on the hosts.

    @property
    def _software(self):
        return openshift if self.resources == "openshift" else nginx

    @property
    def service(self):
        return self._software.SERVICE

    def install(self, disks):
        resource_set = RESOURCE_SETS[self.resources]
        for master in self.masters:
            self._software.install(disks[master])
            if resource_set.nginx_starts_at_boot:
                disks[master].enable("nginx")
        cib = Cib(disks["m1"])
        resource_set.configure(cib)
        self.install_stack(disks, cib)
