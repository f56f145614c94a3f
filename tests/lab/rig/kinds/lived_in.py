"""nginx on hosts that also run what a Debian server usually does: sessions, timers, cron, D-Bus services."""

from dataclasses import dataclass

from .balanced import Web

_ENABLE = """
systemctl enable cron rsyslog chrony rpcbind unattended-upgrades
systemctl enable apt-daily.timer logrotate.timer
"""


@dataclass(frozen=True)
class LivedIn(Web):
    extra_packages: tuple = (
        *("libpam-systemd", "cron", "rsyslog", "logrotate", "chrony", "rpcbind", "nfs-common"),
        *("packagekit", "unattended-upgrades", "rpm"),
    )

    def install(self, disks):
        super().install(disks)
        for master in self.masters:
            disks[master].shell(_ENABLE)
