"""One picture of a Pacemaker cluster, whichever tool and version drew it."""

import re
from dataclasses import dataclass
from typing import Literal

NodeState = Literal["online", "offline", "standby", "maintenance", "pending", "shutdown", "unclean"]
NodeKind = Literal["member", "remote", "guest"]

# What Pacemaker appends to a bundle's id to name a replica's address, container and connection.
_REPLICA_SUFFIX = re.compile(r"-(?:ip-.+|(?:docker-|podman-|rkt-)?\d+)")


@dataclass(frozen=True)
class Node:
    name: str
    online: bool
    kind: NodeKind = "member"
    id: str | None = None
    standby: bool = False
    standby_on_fail: bool = False
    maintenance: bool = False
    pending: bool = False
    shutdown: bool = False
    unclean: bool = False
    health: str | None = None  # "green", "yellow" or "red"

    @property
    def state(self) -> NodeState:
        """The worst thing that is true of it."""
        ranked: list[tuple[bool, NodeState]] = [
            (self.unclean, "unclean"),
            (self.pending, "pending"),
            (not self.online, "offline"),
            (self.shutdown, "shutdown"),
            (self.standby or self.standby_on_fail, "standby"),
            (self.maintenance, "maintenance"),
        ]
        return next((state for holds, state in ranked if holds), "online")


@dataclass(frozen=True)
class Parent:
    id: str
    kind: Literal["group", "clone", "bundle"]
    promotable: bool = False


@dataclass(frozen=True)
class Resource:
    """A primitive, or one instance of a cloned one."""

    id: str
    role: str  # Started, Stopped, Promoted, Unpromoted, or under way: Starting, Stopping and so on.
    nodes: tuple[str, ...] = ()  # Where it is active; nowhere when stopped.
    agent: str | None = None  # As ocf:heartbeat:IPaddr2 or systemd:nginx.
    parents: tuple[Parent, ...] = ()  # Outermost first.
    pending: str | None = None  # The action under way: start, stop, promote, demote, migrate or monitor.
    managed: bool = True
    failed: bool = False
    blocked: bool = False
    orphaned: bool = False
    disabled: bool = False  # Its target role is Stopped.
    kept_unpromoted: bool = False  # Its target role is Unpromoted.

    @property
    def name(self) -> str:
        """Its id in the configuration, without the number of a clone instance."""
        return self.id.partition(":")[0]

    @property
    def cloned(self) -> bool:
        return any(parent.kind != "group" for parent in self.parents)

    @property
    def promotable(self) -> bool:
        return any(parent.promotable for parent in self.parents)

    @property
    def is_fence_device(self) -> bool:
        return (self.agent or "").startswith("stonith:")

    @property
    def is_bundle_part(self) -> bool:
        """Whether Pacemaker made it to carry a bundle's replica, as against what runs inside."""
        if not self.parents or self.parents[0].kind != "bundle":
            return False
        bundle = self.parents[0].id
        return self.id.startswith(bundle) and bool(_REPLICA_SUFFIX.fullmatch(self.id, len(bundle)))

    def belongs_to(self, name: str) -> bool:
        """Whether `name` is this primitive, or a group, clone or bundle around it."""
        return name == self.name or any(name == parent.id.partition(":")[0] for parent in self.parents)


@dataclass(frozen=True)
class Failure:
    """A failed action that Pacemaker still remembers."""

    resource: str
    action: str
    node: str
    reason: str


@dataclass(frozen=True)
class FenceAction:
    """An attempt to fence a node that has not succeeded."""

    action: str
    node: str
    state: Literal["pending", "failed"]


@dataclass(frozen=True)
class Status:
    """None stands for what the source does not say."""

    nodes: tuple[Node, ...]
    resources: tuple[Resource, ...] = ()
    dc: str | None = None
    dc_printed: bool = True  # crm_simulate's summaries say nothing of a DC.
    quorum: bool | None = None
    maintenance_mode: bool = False
    fencing: bool | None = None
    failures: tuple[Failure, ...] = ()
    not_understood: tuple[str, ...] = ()  # Lines of a node or resource section.
    fence_actions: tuple[FenceAction, ...] = ()
    complaint: str | None = None  # What crm_mon said in place of a status.
    enabled_count: int | None = None  # The resource instances configured, less the disabled ones.
    stopped_hidden: bool = False  # Text printed without -r leaves stopped resources out.

    @property
    def members(self) -> list[Node]:
        """The nodes that vote, which remote and guest nodes do not."""
        return [node for node in self.nodes if node.kind == "member"]

    def node(self, name: str) -> Node | None:
        return next((node for node in self.nodes if node.name == name), None)

    def instances_of(self, name: str) -> list[Resource]:
        return [resource for resource in self.resources if resource.belongs_to(name)]
