"""One roll at a time for a cluster, whichever machine starts it: the lock, its places, and `unlock`."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from fabroll.extension.health import PeerCode
from fabroll.hosts.lockfile import LockFile, is_present
from fabroll.hosts.parallel import each
from fabroll.model.changes import Outstanding
from fabroll.model.cluster import LockStore
from fabroll.model.errors import (
    FabrollError,
    HostError,
    LockUnwritable,
    Refused,
    Stopped,
    Unreachable,
    checked,
    findings_of,
)
from fabroll.model.findings import Finding, errors_in
from fabroll.roll.journal import is_live, journal_path, read_journal
from fabroll.roll.lock_record import LockCode, LockRecord
from fabroll.roll.progress import Progress
from fabroll.roll.topology import Topology

# So that of two runs that start together, one gets them all. A fleet's other stores are taken side by side.
_ONE_BY_ONE = 16
_IF_LEFT_UNWRITABLE = "When that file system can be written again, use --resume or `unlock`."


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
            has_no_room = any(isinstance(answer, LockUnwritable) for answer in answers[: len(witnesses)])
            error = LockUnwritable if has_no_room else Unreachable
            raise error(host, f"the lock could not be confirmed, so nothing was sent: {why}")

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
        except Exception as error:  # noqa: BLE001 (a bug in one store must not hide how the run ended)
            remedy = _IF_LEFT_UNWRITABLE if isinstance(error, LockUnwritable) else None
            return LockCode.LOCK_LEFT.finding(None, f"the lock may remain at {store.name}: {error}", remedy)
        return None


def lock_stores(topology: Topology) -> list[LockStore]:
    """The clusters' own, and a file on each host that none of those guards. Sorted alike for every run."""
    in_clusters = _in_clusters(topology)
    unguarded = set(topology.survey.members).difference(*(store.guards for store in in_clusters))
    return [*in_clusters, *_files_on(topology, unguarded)]


def stores_to_read(topology: Topology) -> list[LockStore]:
    """Wherever any run may have left it. Only the files that the survey saw, which spares logins."""
    seen = [host for host in topology.survey.members if is_present(topology.survey.probed(host, "lock"))]
    return list({it.name: it for it in (*_in_clusters(topology), *_files_on(topology, seen))}.values())


def check_lock(topology: Topology) -> list[Finding]:
    def obstacles(store: LockStore) -> Sequence[Finding]:
        return checked(
            lambda: [] if (held := store.read()) is None else [LockRecord.decode(held).as_obstacle()]
        )

    found = each(obstacles, stores_to_read(topology))
    held = (finding for findings in found for finding in findings)
    return [*held, *_check_room(topology), *_check_quorums(topology)]


def _check_room(topology: Topology) -> Iterable[Finding]:
    """Once for a host, although a balancer has a file for each pool."""
    survey = topology.survey
    return dict.fromkeys(
        finding
        for store in lock_stores(topology)
        if isinstance(store, LockFile) and store.host.name in survey.facts
        for finding in store.check_room(survey.probed(store.host.name, "lock"))
    )


def _check_quorums(topology: Topology) -> Iterator[Finding]:
    """Two runs that name different members of one quorum must meet in some lock."""
    for cluster in topology.clusters:
        others = ", ".join(sorted(set(cluster.quorum_members).difference(topology.survey.members)))
        if others and not cluster.locks():
            message = f"{cluster.name} cannot hold the lock, and these members of it are not locked: {others}"
            yield LockCode.QUORUM_NOT_LOCKED.finding(None, message)


def _in_clusters(topology: Topology) -> list[LockStore]:
    return sorted((store for it in topology.clusters for store in it.locks()), key=lambda store: store.name)


def _files_on(topology: Topology, hosts: Iterable[str]) -> list[LockStore]:
    survey = topology.survey
    # By machine rather than by name, which another operator may spell differently.
    in_order = sorted(hosts, key=lambda host: (survey.facts[host].machine, host))
    return [LockFile(survey.hosts[host], (host,)) for host in in_order]


@dataclass(frozen=True)
class Unlocked:
    runs: list[str]  # Whose locks were found.
    removed: bool  # False in a dry run.
    left_changed: list[Outstanding]  # Nothing is undone: those hosts may not be fit to serve.
    findings: list[Finding]  # Where a lock may remain, and what it could not list.


def remove_lock(topology: Topology) -> Unlocked:
    """Remove the lock of a run that is dead."""
    # Only an error can have hidden a cluster and its lock, allowed or not. One about the health check cannot.
    errors = errors_in(topology.discovery_findings)
    blind = (it for it in errors if it.code != str(PeerCode.HEALTH_CHECK_ELSEWHERE))
    findings = [*topology.survey.troubles.values(), *blind]
    held: dict[str, list[tuple[LockRecord, LockStore]]] = {}
    stores = stores_to_read(topology)
    for store, content in zip(stores, each(lambda store: _read(store, findings), stores), strict=True):
        if content is not None:
            record = LockRecord.decode(content)
            held.setdefault(record.run_id, []).append((record, store))
    records = [
        max((record for record, _ in copies), key=lambda record: record.serial) for copies in held.values()
    ]
    for record in records:
        if is_live(journal_path(record.run_id)):
            remedy = "Wait for it, or stop it with Ctrl-C."
            raise Refused.over(
                [LockCode.LOCKED.finding(None, f"{record}, is still live on this machine", remedy)]
            )
    for record in () if topology.settings.dry_run else records:
        findings += Lock([store for _, store in held[record.run_id]], record).release()
    unlisted: list[Finding] = []
    left = [made for record in records for made in _left_by(record, unlisted)]
    result = Unlocked(list(map(str, records)), not topology.settings.dry_run, left, [*findings, *unlisted])
    if findings:
        error = Stopped if records and not topology.settings.dry_run else Refused
        raise error("a lock may remain where fabroll could not look", findings=findings, result=result)
    return result


def _read(store: LockStore, findings: list[Finding]) -> str | None:
    try:
        return store.read()
    except FabrollError as error:
        findings += findings_of(error)
        return None


def _left_by(record: LockRecord, findings: list[Finding]) -> list[Outstanding]:
    """The journal is exact. The lock may also list a change that was undone just before the run died."""
    try:
        return Progress(read_journal(journal_path(record.run_id))).outstanding
    except FabrollError:
        if record.unlisted:
            message = f"its lock had no room for {record.unlisted:,} more changes"
            findings.append(LockCode.CHANGES_UNLISTED.finding(None, message))
        return list(record.left)
