"""Removing the lock of a run that is dead."""

from dataclasses import dataclass

from fabroll.hosts.parallel import each
from fabroll.model.changes import Outstanding
from fabroll.model.checks import findings_of
from fabroll.model.cluster import LockStore
from fabroll.model.errors import FabrollError, Refused, Stopped
from fabroll.model.findings import Finding
from fabroll.roll.claim import Claim, LockCode
from fabroll.roll.journal import is_live, journal_path, read_journal
from fabroll.roll.lock import Lock
from fabroll.roll.lock_stores import stores_to_read
from fabroll.roll.progress import Progress
from fabroll.roll.site import Site


@dataclass(frozen=True)
class Unlocked:
    runs: list[str]  # Whose locks were found.
    removed: bool  # False in a dry run.
    left_changed: list[Outstanding]  # Nothing is undone: those hosts may not be fit to serve.
    findings: list[Finding]  # Where a lock may remain, and what it could not list.


def remove_lock(site: Site) -> Unlocked:
    findings = [*site.survey.troubles.values(), *site.discovery_findings]
    held: dict[str, list[tuple[Claim, LockStore]]] = {}
    stores = stores_to_read(site)
    for store, content in zip(stores, each(lambda store: _read(store, findings), stores), strict=True):
        if content is not None:
            claim = Claim.decode(content)
            held.setdefault(claim.run_id, []).append((claim, store))
    claims = [max((claim for claim, _ in copies), key=lambda claim: claim.serial) for copies in held.values()]
    for claim in claims:
        if is_live(journal_path(claim.run_id)):
            remedy = "Wait for it, or stop it with Ctrl-C."
            raise Refused.over(
                [LockCode.LOCKED.finding(None, f"{claim}, is still live on this machine", remedy)]
            )
    for claim in () if site.settings.dry_run else claims:
        findings += Lock([store for _, store in held[claim.run_id]], claim).release()
    unlisted: list[Finding] = []
    left = [made for claim in claims for made in _left_by(claim, unlisted)]
    result = Unlocked(list(map(str, claims)), not site.settings.dry_run, left, [*findings, *unlisted])
    if findings:
        error = Stopped if claims and not site.settings.dry_run else Refused
        raise error("a lock may remain where fabroll could not look", findings=findings, result=result)
    return result


def _read(store: LockStore, findings: list[Finding]) -> str | None:
    try:
        return store.read()
    except FabrollError as error:
        findings += findings_of(error)
        return None


def _left_by(claim: Claim, findings: list[Finding]) -> list[Outstanding]:
    """The journal is exact. The lock may also list a change that was undone just before the run died."""
    try:
        return Progress(read_journal(journal_path(claim.run_id))).outstanding
    except FabrollError:
        if claim.unlisted:
            message = f"its lock had no room for {claim.unlisted:,} more changes"
            findings.append(LockCode.CHANGES_UNLISTED.finding(None, message))
        return list(claim.left)
