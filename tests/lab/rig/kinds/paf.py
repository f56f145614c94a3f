"""PostgreSQL under the PAF resource agent, first promoted on m1."""

import re

from .. import writer
from ..addresses import full_name
from ..software import nginx, postgres
from ..software.cib import Cib, clone, operation, primitive
from .pacemaker import PacemakerStack
from .resources import monitors_of_both_roles, virtual_ip

_SCORE = "master-pg"


class Paf(PacemakerStack):
    extra_packages = postgres.PACKAGES
    service = nginx.SERVICE  # It runs on every node, and shows the observer who holds the virtual IP.

    def install(self, disks):
        primary, *replicas = (disks[master] for master in self.masters)
        postgres.install(primary, replicas)
        for disk in (primary, *replicas):
            nginx.install(disk)
            disk.enable("nginx")
        cib = Cib(primary)
        cib.add_node(1, full_name(primary.name), {_SCORE: "1"})
        database = primitive(
            "pg",
            "ocf:heartbeat:pgsqlms",
            *monitors_of_both_roles(cib),
            *(operation(name, timeout="60s") for name in ("start", "stop", "promote", "demote", "notify")),
            bindir=postgres.bindir(primary),
            pgdata=postgres.DATA,
            pghost=postgres.SOCKETS,
        )
        cib.add(clone(database, promotable="true", notify="true"), virtual_ip())
        cib.colocate("virtual-ip", "pg-clone", role=cib.promoted)
        cib.order_one_way("promote", "pg-clone", "start", "virtual-ip")
        cib.order_one_way("demote", "pg-clone", "stop", "virtual-ip")
        self.install_stack(disks, cib)

    def is_healthy(self, lab):
        return super().is_healthy(lab) and sum(score > 0 for score in self.scores(lab).values()) == self.nodes

    def scores(self, lab):
        """The agent's promotion score for each node that has one."""
        return {
            node.get("name"): int(score.get("value"))
            for node in self.status(lab).iterfind("node_attributes/node")
            for score in node.iterfind(f"attribute[@name='{_SCORE}']")
        }

    def configuration(self, lab):
        """Less the scores, which the agent keeps among the nodes' lasting attributes."""
        return re.sub(rf'(name="{_SCORE}") value="[^"]*"', r"\1", super().configuration(lab))

    def disconnect(self, lab, replica):
        """Leave a replica running, and looking well to Pacemaker, with nothing to stream from."""
        self._alter(
            lab, replica, f"SET primary_conninfo = 'host=127.0.0.1 port=1 application_name={replica}'"
        )
        lab.eventually(lambda: self.scores(lab)[replica] < 0, f"the score of {replica} to fall")

    def reconnect(self, lab, replica):
        self._alter(lab, replica, "RESET primary_conninfo")

    def _alter(self, lab, host, change):
        lab.on(host, f'psql -U postgres -c "ALTER SYSTEM {change}" -c "SELECT pg_reload_conf()"')

    def writing(self, _lab):
        return writer.writing(postgres.Store())
