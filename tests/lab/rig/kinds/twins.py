"""Two trios that know nothing of each other. Each is a Pacemaker cluster and an etcd cluster."""

from ..addresses import VIRTUAL_IPS, full_name
from ..software import corosync, etcd, nginx
from ..software.cib import FINISH_FORMING, Cib
from .kind import Kind
from .resources import virtual_ip

_TRIOS = (("m1", "m2", "m3"), ("w1", "w2", "w3"))


class Twins(Kind):
    trios = tuple([full_name(host) for host in trio] for trio in _TRIOS)
    masters = (*_TRIOS[0], *_TRIOS[1])
    service = nginx.SERVICE
    cluster_address = VIRTUAL_IPS[0]

    def install(self, disks):
        for trio, address in zip(_TRIOS, VIRTUAL_IPS, strict=False):
            cib = Cib(disks[trio[0]])
            cib.set_fencing(False)
            cib.add(virtual_ip(address=address))
            for disk in (disks[host] for host in trio):
                corosync.install(disk, trio, auto_tie_breaker=False, arbiter=None)
                cib.install(disk)
                etcd.install(disk, trio, tls=False)
                nginx.install(disk)
                disk.enable("corosync", "pacemaker", "nginx")

    def form(self, lab):
        for trio in _TRIOS:
            lab.eventually(lambda trio=trio: self._is_whole(lab, trio), "a trio to be online", interval=0.25)
            lab.on(trio[0], FINISH_FORMING)

    def is_healthy(self, lab):
        return super().is_healthy(lab) and all(
            self._is_whole(lab, trio) and all(self.leaders(lab, trio)) for trio in self.trios
        )

    def leaders(self, lab, trio):
        """Who holds its virtual IP, and who leads its etcd."""
        holder = lab.on(trio[0], "crm_resource --quiet --locate --resource virtual-ip")
        return holder, etcd.leader_among(lab, trio, tls=False)

    def _is_whole(self, lab, trio):
        status = lab.on(trio[0], "crm_mon -1 --output-as=xml")
        return 'with_quorum="true"' in status and status.count(' online="true"') == len(trio)
