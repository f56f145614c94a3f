"""Removing the lock of a run that is dead."""

from dataclasses import dataclass

from fabroll.hosts.parallel import each
from fabroll.model.changes import Outstanding
from fabroll.model.cluster import LockStore
from fabroll.model.errors import FabrollError, Refused, Stopped, findings_of
from fabroll.model.findings import Finding
from fabroll.roll.journal import is_live, journal_path, read_journal
from fabroll.roll.lock import Lock, stores_to_read
from fabroll.roll.lock_record import LockCode, LockRecord
from fabroll.roll.progress import Progress
from fabroll.roll.topology import Topology


@dataclass(frozen=True)
class Unlocked:
    runs: list[str]  # Whose locks were found.
    removed: bool  # False in a dry run.
    left_changed: list[Outstanding]  # Nothing is undone: those hosts may not be fit to serve.
    findings: list[Finding]  # Where a lock may remain, and what it could not list.


def remove_lock(topology: Topology) -> Unlocked:
    findings = [*topology.survey.troubles.values(), *topology.discovery_findings]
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
