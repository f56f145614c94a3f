"""Who takes part in a run: each host with the way to log in to it and its own settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fabroll.inventory.settings import Settings


@dataclass(frozen=True)
class Login:
    """What the operator said about reaching a host. None leaves it to ssh_config and Fabric."""

    address: str
    user: str | None = None
    port: int | None = None
    key_file: str | None = None
    password: str | None = field(default=None, repr=False)
    become: bool | None = None  # None means sudo unless the user is root.
    become_password: str | None = field(default=None, repr=False)
    ssh_arguments: tuple[str, ...] = ()  # As `ssh` takes them: -o, -J, -F and so on.
    local: bool = False  # Run commands here, without SSH.


@dataclass(frozen=True)
class Entry:
    name: str
    login: Login
    settings: Settings
    origins: Mapping[str, str] = field(default_factory=dict)  # Where each setting that is set came from.
    batch_group: str | None = None  # Its value of the variable that --batch-by names.
    login_origins: Mapping[str, str] = field(default_factory=dict)  # For what the inventory gave.


@dataclass(frozen=True)
class Roster:
    settings: Settings  # For the run as a whole.
    targets: tuple[Entry, ...]  # To be restarted.
    peers: tuple[Entry, ...] = ()  # Counted, never restarted.
    balancers: tuple[Entry, ...] = ()
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Empty without an inventory.
    warnings: tuple[str, ...] = ()  # About the inventory.
    cluster_hostnames: tuple[str, ...] = ()  # Of the inventory's nodes, masters and etcd hosts, for no_proxy.
    master_count: int | None = None  # How many masters the inventory says there are; None if it does not say.

    @property
    def entries(self) -> tuple[Entry, ...]:
        """Everyone, once each. A balancer may be a target or a peer too."""
        return tuple({entry.name: entry for entry in (*self.targets, *self.peers, *self.balancers)}.values())
