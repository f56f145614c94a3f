"""Three web servers that also have Redis, keepalived, PostgreSQL and MariaDB, for a test to set going."""

from ..addresses import address_of
from ..software import nginx
from .kind import Kind


class Databases(Kind):
    extra_packages = (
        *("redis-server", "redis-sentinel", "keepalived", "postgresql"),
        *("mariadb-server", "galera-4", "rsync"),
    )
    service = nginx.SERVICE
    cluster_address = address_of("m1")

    def install(self, disks):
        for disk in disks.values():
            nginx.install(disk)
            disk.enable("nginx")
