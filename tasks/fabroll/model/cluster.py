"""The protocol between the roll and each kind of cluster."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Protocol, runtime_checkable

from fabroll.model.changes import Change
from fabroll.model.commands import Output
from fabroll.model.findings import Finding

# One look at something awaited: None once it holds, otherwise what was seen instead.
Look = Callable[[], str | None]

# Clusters drain in this order and are restored in the reverse.
BALANCER, SERVICE, MEMBERSHIP = 0, 1, 2


@dataclass(frozen=True)
class Standing:
    """How the members stand just now. It decides the order."""

    unhealthy: Mapping[str, str] = field(default_factory=dict)  # Host to reason. These go first.
    leaders: Mapping[str, int] = field(default_factory=dict)  # Host to weight. The heaviest goes last.


@dataclass(frozen=True)
class Forecast:
    """What a cluster expects of a whole roll."""

    findings: Sequence[Finding] = ()
    moves: Mapping[str, Sequence[str]] = field(default_factory=dict)  # What moves in each host's turn.


@dataclass(frozen=True)
class ClientPort:
    """A port of a member that a balancer may send clients or checks to, and how to treat such a server."""

    number: int | None  # None stands for every port that no other `ClientPort` of the host names.
    chosen_by_role: bool = False  # A check may pass only on the leader, or only on replicas.
    sends_clients_away: bool = False  # Its connections never end by themselves, so they are not waited for.
    follows_workloads: bool = False  # It is open only while a workload runs here, and `drain` moves those.
    grace: float = 0.0  # With `sends_clients_away`: the seconds in which short requests may finish first.


class Turn(Protocol):
    """One cluster's means of acting while one host is in hand."""

    @property
    def host(self) -> str: ...

    @property
    def pending(self) -> Sequence[str]:
        """The other hosts that are still to be restarted, this batch included, soonest first."""

    @property
    def leaving(self) -> Sequence[str]:
        """The hosts that go down now: this one and the rest of its batch."""

    @property
    def done(self) -> Sequence[str]:
        """The hosts that this run has finished with."""

    def apply(self, change: Change, *, check: bool = True) -> Output:
        """Journal the change, then make it. With `check`, a command that fails is an error."""

    def undo(self, change: Change) -> None: ...

    def undo_all(self) -> None:
        """Undo what `made` lists, newest first."""

    def made(self) -> Sequence[Change]:
        """This cluster's changes for this host that are not undone, oldest first, resumed ones too."""

    def wait(self, what: str, look: Look, *, at_least: float = 0, limit: float | None = None) -> None:
        """Poll until `look` is satisfied: up to `limit`, or else the longer of --timeout and `at_least`."""

    def note(self, text: str) -> None:
        """Tell the operator, and keep it in the journal."""


class Service(Protocol):
    """Something on one host that can be restarted, and the proof that it was."""

    @property
    def name(self) -> str: ...

    @property
    def runs_here(self) -> bool:
        """False where another host has it, so that the plan passes this one by."""

    def instance(self) -> str:
        """Identify what runs now. The roll journals this before the restart."""

    def restart(self, turn: Turn) -> None: ...

    def has_begun(self, before: str) -> bool:
        """Whether a restart of the instance `before` is under way or over. Asked on resuming."""

    def prove(self, turn: Turn, before: str) -> None:
        """Wait until a new instance has replaced `before`."""


@runtime_checkable
class SlowService(Protocol):
    """A `Service` that the next one relies on, and that cannot be used as soon as it has started."""

    def await_usable(self, turn: Turn) -> None:
        """Called after `prove`. It only waits, since the gate for the next restart is asked meanwhile."""


class LockStore(Protocol):
    """One place that holds the lock. Its content is a line of text that starts with the run's id."""

    @property
    def name(self) -> str: ...

    @property
    def guards(self) -> Sequence[str]:
        """The hosts that need no other lock."""

    def read(self) -> str | None: ...

    def create(self, content: str) -> str:
        """Store `content` unless the lock exists, atomically. Return what it holds afterwards."""

    def replace(self, run_id: str, content: str) -> bool:
        """Store `content` if the lock starts with `run_id`, and say whether it does.

        In a take-over, `run_id` also has the next few characters of the content.
        """

    def remove(self, run_id: str) -> None:
        """Remove the lock if that run holds it."""


class Cluster:
    """A set of hosts that depend on each other. Override what applies; the rest does nothing.

    Methods that are given no `Turn` only read. A `HostError` from them counts as "unsafe".
    Methods that are given one may be called again after a crash, and must then do no harm.
    """

    name: str  # Unique in a run, and the same when the run is resumed.
    members: Sequence[str]
    layer = SERVICE
    judges_readiness = False  # Whether `await_ready` is proof enough that a rebooted host is back.
    has_leaders = True  # Whether `standing` may name any. If not, it is asked less often.
    hold_every = 1.0  # Seconds, during a wait. A patch or a restart has a fresh `hold` before it anyway.
    stops_services = False  # Whether a host's services cannot run until this cluster has restored it.
    sees_its_drains = False  # Whether `out_of_service` names every host that one of its changes holds out.
    counts_who_stays = False  # Whether `may_leave` sees to it that enough members stay, despite --skip.
    quorum_members: Sequence[str] = ()  # If it has a quorum: every voter, by host name where it is a host.
    address: str | None = None  # A URL at which clients reach the service; tcp:// if not HTTP.
    # Where `address` is one host's own: the URL of the same service on each host that offers it.
    addresses_by_host: Mapping[str, str] = MappingProxyType({})
    handles: Collection[str] = ()  # The clustered software that it looks after, which is then not reported.
    provides: Collection[str] = ()  # What other clusters may use it for, such as "etcd".
    relies_on: Collection[str] = ()  # What it may use on other hosts, as their `provides` names that.

    def parts(self) -> Mapping[str, Collection[str]]:
        """For --parallel: the sets of hosts that depend on each other, by name. They may overlap."""
        return {self.name: {*self.members, *self.quorum_members}}

    def meet(self, others: Sequence["Cluster"]) -> None:
        """Learn of the clusters that share a member with this one, once all of them are discovered."""

    def client_ports(self, host: str) -> Sequence[ClientPort]:
        """What a balancer in front of this member has to know."""
        return ()

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        """Check, before anything changes, that these members can go down in this order."""
        return Forecast()

    def standing(self, hosts: Sequence[str]) -> Standing:
        """How these members stand. Whatever it says of others is ignored."""
        return Standing()

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        """Judge the cluster as it is now, without these members. Their own health does not count."""
        return ()

    def goes_alone(self, host: str) -> bool:
        """Whether this member shares its turn with no other host, whatever --batch says."""
        return False

    def handles_on(self, host: str) -> Collection[str]:
        """`handles`, for a cluster whose members do not all run the same software."""
        return self.handles

    def manages(self, host: str) -> Collection[str]:
        """The services, mount points and addresses that the cluster itself starts there, or moves."""
        return ()

    def begin_run(self, turn: Turn) -> None:
        """Act once the lock is taken, and again on resuming. This turn's `host` is empty."""

    def hand_over(self, turn: Turn) -> None:
        """Move leadership off the host, to one that is done where possible."""

    def follow_leaders(self, turn: Turn) -> None:
        """For a balancer: a cluster with `client_ports` is past its `hand_over`, so roles may differ."""

    def drain(self, turn: Turn) -> None:
        """Take the host out of service, and wait until it is idle."""

    def hold(self, turn: Turn) -> None:
        """See that the drain still stands. An error from it holds the restart back."""

    def before_patch(self, turn: Turn) -> None:
        """Stop what must not run while --while-drained upgrades it. Each change passes the gate."""

    def after_patch(self, turn: Turn) -> None:
        """Start again what `before_patch` stopped, once the patch has succeeded."""

    def services(self, host: str) -> Sequence[Service]:
        """What services mode restarts on the host now, in order."""
        return ()

    def needs_restart(self, host: str) -> bool | None:
        """For --only-if-needed: whether its `services` wait for a restart. None if it cannot tell."""
        return None

    def await_ready(self, turn: Turn) -> None:
        """Wait until the restarted host is fit to serve."""

    def restore(self, turn: Turn) -> None:
        """Put the host back in service."""
        turn.undo_all()

    def settle(self, turn: Turn) -> None:
        """Wait until the cluster is at rest with the host back in it."""

    def leave_out(self, turn: Turn) -> None:
        """The run gives this host up. Undo what should not stay for long, but keep it out of service."""

    def end_run(self, turn: Turn) -> None:
        """Act when the run ends or pauses with no host in hand. This turn's `host` is empty."""
        turn.undo_all()

    def suspend_run(self, turn: Turn) -> None:
        """Act when the run stops with a host in hand, and so without `end_run`. Its `host` is empty too."""

    def rebuild(self, host: str, record: Mapping[str, Any]) -> Change | None:
        """The change that had this `record`, made again for a run that has only the lock to go by.

        The record is text from a host, so check it. None means that it is not one of this cluster's.
        """
        return None

    def out_of_service(self) -> Mapping[str, str]:
        """The members that are drained or held out now, by anyone's hand, each with how that shows."""
        return self.standing(self.members).unhealthy

    def placement(self) -> Mapping[str, Sequence[str]]:
        """Where each thing that a roll can move is now, such as a resource or the leadership."""
        return {}

    def place_now_named(self, place: str) -> str:
        """What `placement` now calls a place that an earlier command, which knew fewer hosts, gave."""
        return place

    def move_back(self, turn: Turn, thing: str, hosts: Sequence[str]) -> None:
        """Move a thing of `placement` to where it was, and leave nothing that holds it there."""

    def secret(self, name: str) -> str | None:
        """The text for the standard input of a `Change` that names it. Nothing stores it."""
        return None

    def locks(self) -> Sequence[LockStore]:
        """Where the cluster itself can keep the lock."""
        return ()

    def locks_for(self, hosts: Sequence[str]) -> Sequence[LockStore]:
        """For a cluster with several `parts`: those of its `locks` that concern these members."""
        return self.locks()


def independent_groups(hosts: Sequence[str], clusters: Iterable[Cluster]) -> list[list[str]]:
    """Split the hosts so that no cluster spans two groups. Those in no cluster form one group."""
    return connected_groups(hosts, (cluster.members for cluster in clusters))


def connected_groups(hosts: Sequence[str], ties: Iterable[Collection[str]]) -> list[list[str]]:
    """Split the hosts so that no tie spans two groups. Those in no tie form one group."""
    group_of: dict[str, set[str]] = {}
    for tied in ties:
        touched = {id(group_of[host]): group_of[host] for host in tied if host in group_of}
        merged = set(tied).union(*touched.values())
        group_of.update(dict.fromkeys(merged, merged))
    groups: dict[int, list[str]] = {}
    for host in hosts:
        groups.setdefault(id(group_of.get(host)), []).append(host)
    return list(groups.values())
