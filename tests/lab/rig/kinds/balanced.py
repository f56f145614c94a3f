"""Hosts that all serve, behind HAProxy on a further one."""

from dataclasses import dataclass

from .. import writer
from ..addresses import address_of
from ..software import etcd, haproxy, nginx, openshift
from .kind import Kind


class Balanced(Kind):
    other_hosts = ("lb",)
    cluster_address = address_of("lb")

    tell_haproxy = staticmethod(haproxy.tell)
    server_states = staticmethod(haproxy.server_states)

    def form(self, lab):
        # A server that fails its first check takes seconds to rise; a restart begins with all of them up.
        lab.eventually(lambda: lab.ready_masters() == lab.masters, "the servers to be ready", interval=0.25)
        lab.on("lb", "systemctl restart haproxy")

    def is_healthy(self, lab):
        return super().is_healthy(lab) and haproxy.all_are_settled(lab)


@dataclass(frozen=True)
class Native(Balanced):
    """OpenShift's native HA, with an etcd member on each master."""

    etcd_tls: bool = False  # With client certificates required.
    nodes: int = 3  # Up to five.

    @property
    def masters(self):
        return tuple(f"m{number}" for number in range(1, self.nodes + 1))

    def install(self, disks):
        for master in self.masters:
            openshift.install(disks[master])
            disks[master].enable("origin-master-api", "origin-master-controllers")
            etcd.install(disks[master], self.masters, tls=self.etcd_tls)
        servers = {f"master{index}": master for index, master in enumerate(self.masters)}
        haproxy.install(
            disks["lb"], pool="atomic-openshift-api", mode="tcp", port=self.service.port, servers=servers
        )

    def is_healthy(self, lab):
        return super().is_healthy(lab) and all(lab.on(m, "systemctl is-active etcd") for m in self.masters)

    def etcdctl(self, lab, host, arguments):
        return lab.on(host, f"{etcd.etcdctl(host, tls=self.etcd_tls)} {arguments}")

    def writing(self, _lab):
        return writer.writing(etcd.Store(self.masters, tls=self.etcd_tls))


@dataclass(frozen=True)
class Web(Balanced):
    """nginx, with nothing of OpenShift."""

    servers: int = 3  # Up to twenty.
    extra_packages: tuple = ()

    service = nginx.SERVICE

    @property
    def masters(self):
        return tuple(f"w{number}" for number in range(1, self.servers + 1))

    def install(self, disks):
        for master in self.masters:
            nginx.install(disks[master])
            disks[master].enable("nginx")
        servers = {master: master for master in self.masters}
        haproxy.install(disks["lb"], pool="web", mode="http", port=self.service.port, servers=servers)
