"""What a run reports as it goes. The display, the JSON, the journal and the report all read these.

They are also the journal's stored format: add fields with defaults, and rename none.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec

from fabroll.model.changes import Outstanding
from fabroll.model.findings import Finding
from fabroll.model.host_state import HostState
from fabroll.model.secrets import SECRETS

# No run ends as "running". That is what a look at its journal finds meanwhile.
Outcome = Literal[
    "done", "dry-run", "refused", "paused", "failed", "interrupted", "running", "aborted", "taken-out"
]
HostOutcome = Literal["done", "failed", "skipped", "untouched"]
Phase = Literal["gate", "drain", "patch", "restart", "prove", "ready", "compare", "restore", "settle"]
_FREE_TEXT = frozenset(("text", "what", "saw", "reason", "address"))  # Fields that may quote a secret.
TAKE_OUT = "take out of service"  # The action planned for a host on which fabroll restarts nothing.


@dataclass(frozen=True)
class PlanEntry:
    host: str
    role: str  # "unhealthy", "follower", "leader" or "member", then ", this machine" for the operator's.
    action: str | None  # "reboot" or "restart a, b"; None where the host has nothing to restart.
    moves: tuple[str, ...] = ()
    batch: int = 0  # Hosts with the same number go down together.
    tier: str = ""  # The group in which it has its turn. It is empty unless --group names several.
    lane: str = ""  # Its cluster, where --parallel rolls several of its tier at the same time.
    seconds: float | None = None  # How long the same took on it in this machine's earlier runs.

    @property
    def services(self) -> list[str]:
        """Those that `action` names. A reboot names none."""
        verb, _, names = (self.action or "").removesuffix(" if needed").partition(" ")
        return names.split(", ") if verb == "restart" and names else []


@dataclass(frozen=True)
class Schedule:
    """The pace of one tier, or of a roll that has no tiers."""

    hosts: int  # How many have a turn.
    timed_hosts: int = 0  # For how many of those an earlier run has a time.
    seconds: float | None = None  # The estimate for them all.
    asked: int = 1  # --parallel
    at_once: int = 1  # How many clusters can really go at the same time.
    reasons: tuple[str, ...] = ()  # Sentences on why hosts cannot go at the same time.
    tier: str = ""


@dataclass(frozen=True)
class PlannedTier:
    name: str
    mode: str
    hosts: tuple[str, ...]  # Those that have their turn in it, in the plan's order.


@dataclass(frozen=True)
class PlannedSetting:
    """A balancer, a check or a command, as the plan shows it."""

    name: str
    value: str
    hosts: tuple[str, ...] = ()  # Empty where it holds for all targets.
    is_private: bool = False  # It may hold a token, so neither the journal nor the report has its value.
    tier: str = ""  # Then `hosts` is empty where it holds for all targets of that tier.


@dataclass(frozen=True)
class PlannedCheck:
    phase: Phase  # A host that got through this phase has passed it.
    name: str  # A cluster's name, or a flag.
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class PackageChange:
    name: str
    before: str | None  # None where it is new.
    after: str | None  # None where it was removed.


@dataclass(frozen=True)
class Placement:
    """Where one thing runs, such as a resource or a cluster's leadership."""

    cluster: str
    thing: str
    hosts: tuple[str, ...]
    tier: str = ""


@dataclass(frozen=True)
class Move:
    """A thing that does not run where it did when the run began."""

    cluster: str
    thing: str
    before: tuple[str, ...]
    after: tuple[str, ...]


class TurnSoFar(msgspec.Struct, frozen=True, omit_defaults=True):
    """What another machine must know of a host's turn. The fields are those of `HostProgress`."""

    outcome: HostOutcome | None = None
    reason: str = ""
    kernel_before: str = ""
    kernel_after: str = ""
    phase: Phase = "gate"
    has_left: bool = False
    is_out: bool = False
    committed: bool = False
    patched: bool = False
    half_done: bool = False
    sent: dict[str, str] = {}
    proven: tuple[str, ...] = ()
    state_before: HostState | None = None


class Event(msgspec.Struct, frozen=True, kw_only=True, tag=True, tag_field="event"):
    at: float = msgspec.field(default_factory=time.time)

    def __post_init__(self) -> None:
        for name in _FREE_TEXT.intersection(self.__struct_fields__):
            msgspec.structs.force_setattr(self, name, SECRETS.hide(getattr(self, name)))


class Planned(Event, frozen=True):
    """The preflight is over. With an error among the findings, the run goes no further."""

    mode: str
    plan: tuple[PlanEntry, ...]
    findings: tuple[Finding, ...]
    settings: tuple[PlannedSetting, ...] = ()
    checks: tuple[PlannedCheck, ...] = ()
    command_line: str = ""  # Without secrets and the operator's own commands.
    tiers: tuple[PlannedTier, ...] = ()  # With these, `mode` is "system" if any of them reboots.
    schedules: tuple[Schedule, ...] = ()  # One for each tier.


class RunStarted(Event, frozen=True):
    """The first line of a journal."""

    format: int
    run_id: str
    task: str
    operator: str  # user@machine
    hosts: tuple[str, ...]
    machines: dict[str, str]  # Host to an identity that outlasts a reboot and another spelling.
    options: dict[str, object]  # The flags given, to be given again on resuming.
    resume_command: str
    hosts_by_type: dict[str, list[str]] = {}  # What each cluster type found, and a resume must find again.
    ticket: str = ""
    earlier: tuple[str, ...] = ()  # The ids that the run had before it was taken over, oldest first.
    hosts_by_tier: dict[str, dict[str, list[str]]] = {}  # `hosts_by_type` for each, if there are tiers.


class TakenOver(Event, frozen=True):
    """How far the run had come under another operator, as its lock said. `Planned` follows."""

    run_id: str
    operator: str
    turns: dict[str, TurnSoFar]
    outstanding: tuple[Outstanding, ...]
    prepared: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    is_ending: bool = False
    tier: str = ""  # The one that was under way.


class TierStarted(Event, frozen=True):
    """Only where --group names several. A tier starts a second time for the operator's own host."""

    tier: str


class TierEnded(Event, frozen=True):
    tier: str


class Locked(Event, frozen=True):
    """The run has the lock in all these places. There are none once it has begun to give it back."""

    places: tuple[str, ...]


class Skipped(Event, frozen=True):
    """The run goes on without this host, which stays as it is. If its turn is due, `HostEnded` follows."""

    host: str


class Soaking(Event, frozen=True):
    """--between begins after these hosts, and lasts this long."""

    hosts: tuple[str, ...]
    seconds: float


class Placed(Event, frozen=True):
    """Where things ran before the first host."""

    placement: tuple[Placement, ...]


class Displaced(Event, frozen=True):
    """All that now runs somewhere else. A later one replaces an earlier one."""

    moves: tuple[Move, ...]


class RunResumed(Event, frozen=True):
    command_line: str = ""
    task: str = ""  # "abort" or "put-back", where it is not --resume that has opened the journal.


class Ending(Event, frozen=True):
    """`abort` or `put-back` has the lock, and from now on the run restarts no host."""


class Reordered(Event, frozen=True):
    """These hosts go next, ahead of others that were due before them."""

    hosts: tuple[str, ...]
    ahead_of: tuple[str, ...]
    reason: str


class HostStarted(Event, frozen=True):
    host: str
    kernel: str


class StepStarted(Event, frozen=True):
    """The host has entered this phase, and has left the one before."""

    host: str
    step: Phase


class Waiting(Event, frozen=True):
    """Sent when a wait first sees something other than it wants, and when that changes. Not journalled."""

    host: str
    what: str
    saw: str


class Noted(Event, frozen=True):
    """A remark, or the output of the operator's command. It may have many lines."""

    host: str | None
    text: str


class Found(Event, frozen=True):
    """A finding made after the preflight."""

    finding: Finding


class Changing(Event, frozen=True):
    """Written before the change is made."""

    made: Outstanding


class Identified(Event, frozen=True):
    """A change has given the id that its undo needs, and is known from now on with that filled in."""

    made: Outstanding
    identified: Outstanding


class Undone(Event, frozen=True):
    made: Outstanding


class Preparing(Event, frozen=True):
    """--prepare is about to begin on the host, which stays in service."""

    host: str


class Prepared(Event, frozen=True):
    """--prepare has succeeded on the host."""

    host: str


class Inspected(Event, frozen=True):
    """What the drained host ran before its patch or restart, which it must run again afterwards."""

    host: str
    state: HostState


class TakenOut(Event, frozen=True):
    """`take-out` is over, and the host is the operator's to work on."""

    host: str


class Compared(Event, frozen=True):
    """The host is as it was. `counts` says how many things of each kind were looked for."""

    host: str
    counts: dict[str, int]


class PackagesListed(Event, frozen=True):
    """The version of each package before the patch. It is empty where they could not be listed."""

    host: str
    versions: dict[str, str]


class PackagesChanged(Event, frozen=True):
    """How the packages differ from those that were listed. A later one replaces an earlier one."""

    host: str
    changes: tuple[PackageChange, ...] | None  # None where they can no longer be listed.


class Patching(Event, frozen=True):
    """Written before the operator's Python code patches the host. A command has its `Changing` instead."""

    host: str


class Patched(Event, frozen=True):
    """--while-drained has succeeded on the host."""

    host: str


class Restarting(Event, frozen=True):
    """Written before the restart is sent, with the identity of what is to be replaced."""

    host: str
    service: str
    before: str


class Restarted(Event, frozen=True):
    host: str
    service: str


class HostEnded(Event, frozen=True):
    """`untouched` means that its turn was given up before the restart, and all was put back."""

    host: str
    outcome: HostOutcome
    reason: str = ""
    kernel: str = ""


class ClientsSaw(Event, frozen=True):
    """What probes of the cluster address saw, from the operator's machine."""

    address: str
    probes: int
    failed: int
    gaps: tuple[tuple[float, float], ...]  # When each stretch of failures began and ended.
    # It follows from the other fields. It is "answers" where no probe got a 2xx.
    measured: Literal["requests", "answers", "connections"] = "requests"
    inconclusive: int = 0  # How many got a redirect or a refusal, which a balancer can send with no server.
    inconclusive_statuses: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.address.startswith("tcp:"):
            msgspec.structs.force_setattr(self, "measured", "connections")
        elif self.inconclusive and self.inconclusive + self.failed == self.probes:
            msgspec.structs.force_setattr(self, "measured", "answers")

    @property
    def is_conclusive(self) -> bool:
        """Whether each probe that did not fail was served."""
        return self.measured == "requests" and not self.inconclusive


class ClientsUnmeasured(Event, frozen=True):
    """No probe of the address succeeded, which may only mean that it is out of this machine's reach."""

    address: str
    reason: str


class RunEnded(Event, frozen=True):
    outcome: Outcome
    reason: str = ""
    resumable: bool = True  # False once it has given its lock back.
    next_command: str = ""  # The one command to type next. Where it is empty, that is --resume, or nothing.


AnyEvent = (
    Planned
    | RunStarted
    | RunResumed
    | Ending
    | TakenOver
    | TierStarted
    | TierEnded
    | Locked
    | Skipped
    | Soaking
    | Placed
    | Displaced
    | Reordered
    | HostStarted
    | StepStarted
    | Waiting
    | Noted
    | Found
    | Changing
    | Identified
    | Undone
    | Preparing
    | Prepared
    | Inspected
    | TakenOut
    | Compared
    | PackagesListed
    | PackagesChanged
    | Patching
    | Patched
    | Restarting
    | Restarted
    | HostEnded
    | ClientsSaw
    | ClientsUnmeasured
    | RunEnded
)
Listener = Callable[[Event], None]
