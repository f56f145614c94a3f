"""MariaDB under Pacemaker: one leader under the mariadb agent, or three under the galera agent."""

import re
from dataclasses import dataclass

from .. import writer
from ..addresses import full_name
from ..software import mariadb, nginx
from ..software.cib import Cib, clone, operation, primitive
from .pacemaker import PacemakerStack
from .resources import monitors_of_both_roles, virtual_ip


@dataclass(frozen=True)
class MariaDb(PacemakerStack):
    galera: bool = False

    extra_packages = mariadb.PACKAGES
    service = nginx.SERVICE  # It runs on every node, and shows the observer who holds the virtual IP.

    def install(self, disks):
        mariadb.install([disks[master] for master in self.masters], galera=self.galera)
        for master in self.masters:
            nginx.install(disks[master])
            disks[master].enable("nginx")
        cib = Cib(disks["m1"])
        slow = (operation(name, timeout="120s") for name in ("start", "stop", "promote", "demote", "notify"))
        agent, parameters = self._agent()
        database = primitive("db", agent, *monitors_of_both_roles(cib), *slow, **parameters)
        meta = {"promoted-max": str(self.nodes), "ordered": "true"} if self.galera else {"notify": "true"}
        cib.add(clone(database, promotable="true", **meta), virtual_ip())
        cib.colocate("virtual-ip", "db-clone", role=cib.promoted)
        cib.order_one_way("promote", "db-clone", "start", "virtual-ip")
        self.install_stack(disks, cib)

    def _agent(self):
        names, (user, password) = list(map(full_name, self.masters)), mariadb.AGENT_LOGIN
        if self.galera:
            address = f"gcomm://{','.join(names)}"
            return "ocf:heartbeat:galera", {"wsrep_cluster_address": address, "check_user": "root"}
        logins = {"replication_user": user, "replication_passwd": password}
        return "ocf:heartbeat:mariadb", {"node_list": " ".join(names), **logins}

    def is_healthy(self, lab):
        return super().is_healthy(lab) and len(self.promoted(lab)) == (self.nodes if self.galera else 1)

    def promoted(self, lab):
        nodes = self.status(lab).iterfind("resources//resource[@role='Promoted']/node")
        return sorted(node.get("name") for node in nodes)

    def configuration(self, lab):
        """Less the leader's name, which the agent keeps among the cluster's properties."""
        return re.sub(r'(name="db_REPL_INFO") value="[^"]*"', r"\1", super().configuration(lab))

    def writing(self, _lab):
        return writer.writing(mariadb.Store())
