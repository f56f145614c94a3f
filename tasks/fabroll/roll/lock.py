"""One roll at a time for a cluster, whichever machine starts it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

import msgspec

from fabroll.hosts.lockfile import LockFile
from fabroll.hosts.parallel import each
from fabroll.model.changes import Outstanding
from fabroll.model.cluster import LockStore
from fabroll.model.errors import FabrollError, HostError, Refused, Unreachable
from fabroll.model.findings import Code, Finding, Rule
from fabroll.roll.journal import is_live, journal_path
from fabroll.roll.site import Site, checked

_LONGEST_ID = 64  # It names a file.


class LockCode(Code):
    LOCKED = Rule(
        "Wait for that run to end. If it is dead, use --resume where it ran, or `unlock` from anywhere.",
        waivable=False,
    )
    UNFINISHED_RUN = Rule("Continue it with --resume, or give it up with `unlock`.", waivable=False)
    LOCK_LOST = Rule("Find out who removed it. If no other run is under way, use --resume.", waivable=False)
    LOCK_LEFT = Rule("When that host answers again, use --resume or `unlock`.", waivable=False)
    LOCK_OUT_OF_REACH = Rule("When it is back and this run is over, use `unlock`.", "warning")


@dataclass(frozen=True)
class Claim:
    """What the lock holds, stored as the run's id, a space and JSON. Add fields with defaults only."""

    run_id: str
    operator: str = "an unknown operator"
    since: str = "an unknown time"
    left: tuple[Outstanding, ...] = ()  # So that `unlock` can list them without the journal.
    serial: int = 0  # Where copies of the lock differ, the highest is the latest.
    format: int = 1

    def encode(self) -> str:
        return f"{self.run_id} {msgspec.json.encode(self).decode()}"

    @classmethod
    def decode(cls, content: str) -> Claim:
        """A lock that cannot be understood is a lock all the same."""
        run_id = re.split(r"[^0-9A-Za-z-]", content[:_LONGEST_ID], maxsplit=1)[0]
        try:
            return replace(msgspec.json.decode(content.partition(" ")[2], type=cls), run_id=run_id)
        except msgspec.DecodeError:
            return cls(run_id)

    def __str__(self) -> str:
        return f"run {self.run_id}, started by {self.operator} at {self.since}"

    def as_obstacle(self) -> Finding:
        journal = journal_path(self.run_id)
        if journal.exists() and not is_live(journal):
            return LockCode.UNFINISHED_RUN.finding(None, f"{self}, is unfinished and still holds the lock")
        return LockCode.LOCKED.finding(None, f"the cluster is locked by {self}")


def lock_stores(site: Site) -> list[LockStore]:
    """Sorted, so that of two runs that start together one gets them all."""
    stores = [store for cluster in site.clusters for store in cluster.locks()]
    guarded = {host for store in stores for host in store.guards}
    # By machine rather than by name, which another operator may spell differently.
    unguarded = sorted(
        set(site.survey.members) - guarded, key=lambda host: (site.survey.facts[host].machine, host)
    )
    files = (LockFile(site.survey.hosts[host], (host,)) for host in unguarded)
    return [*sorted(stores, key=lambda store: store.name), *files]


def check_lock(site: Site) -> Iterator[Finding]:
    def obstacles(store: LockStore) -> Sequence[Finding]:
        return checked(
            lambda: [Claim.decode(held).as_obstacle()] if (held := store.read()) is not None else []
        )

    def was_absent(store: LockStore) -> bool:
        """At the survey, which spares a fleet a second login. Taking the lock has the last word."""
        return (
            isinstance(store, LockFile)
            and bool(store.guards)
            and not site.survey.probed(store.host.name, "lock")
        )

    for found in each(obstacles, filterfalse(was_absent, lock_stores(site))):
        yield from found


class Lock:
    """Not safe to share between threads: the ledger takes them in turn."""

    def __init__(self, stores: Sequence[LockStore], claim: Claim) -> None:
        self._stores, self._claim = stores, claim
        self._noted: dict[str, tuple[Outstanding, ...]] = {}  # What each store lists as changed.

    def acquire(self, *, resuming: bool = False) -> None:
        """Take the stores in order, up to one that another run holds. A resumed run finds its own claim."""
        for store in self._stores:
            try:
                holder = Claim.decode(store.create(self._claim.encode()))
            except HostError:
                if resuming and self._has_twin(store):  # `confirm` asks both.
                    continue
                raise
            if holder.run_id != self._claim.run_id:
                raise Refused.over([holder.as_obstacle()])
            self._noted[store.name] = holder.left
            self._claim = replace(self._claim, serial=max(self._claim.serial, holder.serial))

    def check_reach(self, locked_at_first: Iterable[str]) -> list[Finding]:
        """For a run that is resumed without one of its hosts."""
        guarded = {host for store in self._stores for host in store.guards}
        message = "it does not answer, so its copy of the lock will stay"
        return [
            LockCode.LOCK_OUT_OF_REACH.finding(it, message) for it in locked_at_first if it not in guarded
        ]

    def confirm(self, host: str, away: Collection[str], left: Sequence[Outstanding]) -> None:
        """Check that the lock is still ours, and note in it what is changed. `away` hosts are down."""
        # The undo is all that another machine needs, and the operator's own commands may hold secrets.
        undos = tuple(replace(made, change=replace(made.change, command=())) for made in left)
        self._claim = replace(self._claim, left=undos, serial=self._claim.serial + 1)
        answers = each(self._is_held, self._witnesses(host, away))
        if False in answers:
            raise Refused.over([LockCode.LOCK_LOST.finding(None, "the lock is no longer this run's")])
        if True not in answers:  # Never an OutcomeUnknown, which would pass for that of the change itself.
            why = "; ".join(map(str, answers))
            raise Unreachable(host, f"the lock could not be confirmed, so nothing was sent: {why}")

    def release(self) -> list[Finding]:
        """Says where it could not be removed."""
        return [finding for finding in each(self._remove_from, self._stores) if finding]

    def _has_twin(self, store: LockStore) -> bool:
        alike = (other for other in self._stores if other is not store and other.guards == store.guards)
        return bool(store.guards) and not isinstance(store, LockFile) and any(alike)

    def _witnesses(self, host: str, away: Collection[str]) -> list[LockStore]:
        """The store that guards the host, and if that goes down with the host, one that does not."""
        guarding = [store for store in self._stores if host in store.guards]
        if any(len(store.guards) > 1 for store in guarding):
            return guarding
        gone = {host, *away}
        if not (second := next((it for it in self._stores if not gone.issuperset(it.guards)), None)):
            return guarding
        return [second] if host in away else [*guarding, second]

    def _is_held(self, store: LockStore) -> bool | HostError:
        claim = self._claim
        try:
            if self._noted.get(store.name) == claim.left:
                return Claim.decode(store.read() or "").run_id == claim.run_id
            self._noted.pop(store.name, None)  # A write that fails may have happened all the same.
            if held := store.replace(claim.run_id, claim.encode()):
                self._noted[store.name] = claim.left
        except HostError as error:
            return error
        return held

    def _remove_from(self, store: LockStore) -> Finding | None:
        try:
            store.remove(self._claim.run_id)
        except FabrollError as error:
            return LockCode.LOCK_LEFT.finding(None, f"the lock may remain at {store.name}: {error}")
        return None
