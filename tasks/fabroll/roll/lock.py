"""One roll at a time for a cluster, whichever machine starts it."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fabroll.hosts.parallel import each
from fabroll.model.changes import Outstanding
from fabroll.model.cluster import LockStore
from fabroll.model.errors import FabrollError, HostError, Refused, Unreachable
from fabroll.model.findings import Finding
from fabroll.roll.lock_record import LockCode, LockRecord

# So that of two runs that start together, one gets them all. A fleet's other stores are taken side by side.
_ONE_BY_ONE = 16


class Lock:
    """The hosts of a batch may `confirm` it at the same time."""

    def __init__(self, stores: Sequence[LockStore], record: LockRecord) -> None:
        self._stores, self._record = stores, record
        self._noted: dict[str, object] = {}  # The version of the record that each store has.
        self._failed_writes: dict[str, HostError] = {}
        self._writing = {store.name: threading.Lock() for store in stores}  # So that no write overtakes one.
        self._backing_out = False

    def acquire(self, *, resuming: bool = False) -> None:
        """Take every store, or stop at one that another run holds. A resumed run finds its own record."""

        def take(store: LockStore) -> LockRecord:
            with self._writing[store.name]:
                try:
                    return self._record if self._backing_out else self._take(store, resuming)
                except FabrollError:
                    self._backing_out = True
                    raise

        first, rest = self._stores[:_ONE_BY_ONE], self._stores[_ONE_BY_ONE:]
        latest = max([self._record, *map(take, first), *each(take, rest)], key=lambda record: record.serial)
        self._record = replace(self._record, serial=latest.serial, left=latest.left, unlisted=latest.unlisted)

    def check_reach(self, locked_at_first: Iterable[str]) -> list[Finding]:
        """For a run that is resumed without one of its hosts."""
        guarded = {host for store in self._stores for host in store.guards}
        message = "it does not answer, so its copy of the lock will stay"
        return [
            LockCode.LOCK_OUT_OF_REACH.finding(it, message) for it in locked_at_first if it not in guarded
        ]

    def list_changes(self, left: Sequence[Outstanding]) -> None:
        """Set what `confirm` writes from now on."""
        self._record = self._record.listing(left)

    def confirm(self, host: str, away: Collection[str], batch: Collection[str]) -> None:
        """Check that the lock is still ours, and note in it what is changed. `away` hosts are down."""
        witnesses = self._witnesses(host, away, batch)
        # A store that guards no host, such as a balancer's, can only object. It may be on one that is away.
        others = [] if away else [it for it in self._stores if not it.guards]
        answers = each(self._is_held, [*witnesses, *others])
        if False in answers:
            raise Refused.over([LockCode.LOCK_LOST.finding(None, "the lock is no longer this run's")])
        if True not in answers[: len(witnesses)]:
            # Never an OutcomeUnknown, which would pass for that of the change itself.
            why = "; ".join(map(str, answers[: len(witnesses)]))
            raise Unreachable(host, f"the lock could not be confirmed, so nothing was sent: {why}")

    def release(self) -> list[Finding]:
        """Says where it could not be removed."""
        self._backing_out = True  # A second Ctrl-C may have left `acquire` at work in other threads.
        return [finding for finding in each(self._remove_from, self._stores) if finding]

    def _take(self, store: LockStore, resuming: bool) -> LockRecord:
        try:
            holder = LockRecord.decode(store.create(self._record.encode()))
        except HostError:
            if resuming and (self._has_twin(store) or not store.guards):  # `confirm` asks it again.
                return self._record
            raise
        if holder.run_id != self._record.run_id:
            raise Refused.over([holder.as_obstacle()])
        self._noted[store.name] = holder.version
        return holder

    def _has_twin(self, store: LockStore) -> bool:
        alike = (other for other in self._stores if other is not store and other.guards == store.guards)
        return bool(store.guards) and any(alike)

    def _witnesses(self, host: str, away: Collection[str], batch: Collection[str]) -> list[LockStore]:
        """The store that guards the host, and if that goes down with the host, one that does not."""
        guarding = [store for store in self._stores if host in store.guards]
        if any(len(store.guards) > 1 for store in guarding):
            return guarding
        gone = {host, *away}
        best_first = (
            it for down in (gone.union(batch), gone) for it in self._stores if not down.issuperset(it.guards)
        )
        if not (second := next(best_first, None)):
            return guarding
        return [second] if host in away else [*guarding, second]

    def _is_held(self, store: LockStore) -> bool | HostError:
        failed_before = self._failed_writes.get(store.name)
        try:
            with self._writing[store.name]:
                if (failed := self._failed_writes.get(store.name)) and failed is not failed_before:
                    return failed  # Or each host of a batch would wait out a dead store in turn.
                record = self._record  # The latest, so that one write serves all who have waited for it.
                if self._noted.get(store.name) != record.version:
                    return self._note(store, record)
            return LockRecord.decode(store.read() or "").run_id == record.run_id
        except HostError as error:
            return error

    def _note(self, store: LockStore, record: LockRecord) -> bool:
        self._noted.pop(store.name, None)  # A write that fails may have happened all the same.
        try:
            held = store.replace(record.run_id, record.encode())
        except HostError as error:
            self._failed_writes[store.name] = error
            raise
        if held:
            self._noted[store.name] = record.version
        return held

    def _remove_from(self, store: LockStore) -> Finding | None:
        try:
            with self._writing[store.name]:
                store.remove(self._record.run_id)
        except FabrollError as error:
            return LockCode.LOCK_LEFT.finding(None, f"the lock may remain at {store.name}: {error}")
        return None
