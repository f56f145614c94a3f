"""What a host runs. The journal stores it, so add fields with defaults, and rename none."""

from dataclasses import dataclass
from typing import Literal

# What starts a service or opens a port. "passing" is for what comes and goes, such as a timer's job.
Origin = Literal["boot", "demand", "passing", "hand", "login"]


@dataclass(frozen=True)
class RunningService:
    name: str
    origin: Origin
    file: str = ""  # Where it is defined, if that outlasts a reboot.
    pid: int = 0
    restarts: int = 0  # How often systemd has started it again after a crash.


@dataclass(frozen=True)
class FailedUnit:
    name: str
    origin: Origin
    mount_point: str = ""


@dataclass(frozen=True)
class Port:
    name: str  # As in 80/tcp.
    is_public: bool  # Not on loopback alone.
    origin: Origin = "boot"
    service: str = ""
    program: str = ""


@dataclass(frozen=True)
class Mount:
    name: str
    is_writable: bool
    kind: str = ""


@dataclass(frozen=True)
class Address:
    name: str
    interface: str
    is_leased: bool = False  # DHCP may give it another next time.
    is_shared: bool = False  # Other hosts have it at the same time, so it cannot have moved to one.


@dataclass(frozen=True)
class HostState:
    services: tuple[RunningService, ...] = ()
    failed: tuple[FailedUnit, ...] = ()
    ports: tuple[Port, ...] = ()
    mounts: tuple[Mount, ...] = ()
    addresses: tuple[Address, ...] = ()
    is_synchronised: bool = False
    has_booted: bool = False
