"""The loop over the hosts: who is next, and whether to go on."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from fabroll.hosts.parallel import each
from fabroll.model import events
from fabroll.model.changes import WHOLE_RUN
from fabroll.model.cluster import Cluster
from fabroll.model.errors import FabrollError, Interrupted, Refused
from fabroll.roll.gate import check_targets_answer, cluster_checks
from fabroll.roll.plan import Candidate, make_batches
from fabroll.roll.request import Request
from fabroll.roll.sequence import HostSequence, OwnRebootScheduled
from fabroll.roll.soak import soak
from fabroll.roll.turn import Changes, HostTurn


class Loop:
    def __init__(self, request: Request, changes: Changes) -> None:
        self._request, self._changes = request, changes
        self._topology, self._progress = changes.topology, changes.recorder.progress

    def run(self, candidates: Sequence[Candidate]) -> str | None:
        """Roll the hosts that remain. Returns why it paused, or None when all are done."""
        self._waiting = {candidate.host: candidate for candidate in candidates}
        self._expected = [entry.host for entry in self._progress.plan]  # As the operator was last told.
        self._pass_by_idle_hosts()
        done_before = self._count_done()
        self._unsoaked = self._last_batch()
        try:
            for batch in self._batches_in_hand():
                self._take(batch)
            if silent := check_targets_answer(self._topology):
                raise Refused.over(silent)
            while self._waiting:
                if self._request.stop.pressed:
                    raise Interrupted("stopped on request")
                done = self._count_done() - done_before
                if reason := self._why_pause(done):
                    return reason
                batch = self._next_batch(done)
                if self._topology.settings.between and self._unsoaked:
                    finished, self._unsoaked = self._unsoaked, []
                    soak(self._changes, finished, batch, self._request.stop)
                    continue  # Whoever is next may have changed meanwhile.
                self._tell_if_reordered(batch)
                if not self._may_go_on(batch):
                    return f"paused before {', '.join(batch)}"
                if reason := self._why_pause(done):  # The window may have closed while the question stood.
                    return reason
                self._take(batch)
        except OwnRebootScheduled:
            return "this machine reboots in a few seconds"
        return None

    def _count_done(self) -> int:
        """A host that was patched counts, although it is listed as skipped if it needed no reboot."""
        return len(self._disturbed(self._progress.hosts))

    def _disturbed(self, hosts: Iterable[str]) -> list[str]:
        """Those that were restarted or patched, and are back in service."""
        turns, finished = self._progress.hosts, set(self._progress.finished_with)
        return [it for it in hosts if it in finished and (turns[it].outcome == "done" or turns[it].patched)]

    def _last_batch(self) -> list[str]:
        """Of an earlier command, which may have been cut off in its soak."""
        finished = self._disturbed(self._progress.hosts)
        last = self._topology.candidates([it for it in finished if it in self._topology.survey.targets][-1:])
        return finished[-last[0].batch_size :] if last else []

    def _batches_in_hand(self) -> list[list[str]]:
        """Those that are down already come back together. The rest go as --batch now says."""
        in_hand = [host for host in self._progress.in_hand if host in self._topology.survey.targets]
        down = [host for host in in_hand if self._progress.hosts[host].committed]
        rest = [it for it in self._topology.candidates(in_hand) if it.host not in down]
        if not rest or len(in_hand) <= rest[0].batch_size:
            return [in_hand] if in_hand else []
        return [it for it in (down, *([one.host for one in batch] for batch in make_batches(rest))) if it]

    def _pass_by_idle_hosts(self) -> None:
        emit = self._changes.recorder.emit
        for entry in self._progress.plan:
            if entry.action is None and entry.host not in self._progress.hosts:
                emit(events.HostEnded(entry.host, "skipped", self._topology.why_passed_by))

    def _why_pause(self, done: int) -> str | None:
        settings = self._topology.settings
        if settings.stop_after and done >= settings.stop_after:
            return f"--stop-after {settings.stop_after} is reached"
        if settings.until and datetime.now(settings.until.tzinfo) >= settings.until:
            return f"the window closed at {settings.until:%H:%M:%S}"
        return None

    def _may_go_on(self, batch: Sequence[str]) -> bool:
        if not (self._topology.settings.pause and self._request.ask):
            return True
        with self._request.stop.waiting(False):
            return self._request.ask(f"Go on with {', '.join(batch)}?")

    def _next_batch(self, done: int) -> list[str]:
        """Look again at whoever is next, until that changes nothing. The rest of a fleet is left alone."""
        fresh: set[str] = set()
        while True:
            batch = make_batches(self._waiting.values())[0]
            # A leader is next only if those that seemed to lead still do.
            rivals = [it for it in self._waiting.values() if it.weight] if batch[0].weight else batch
            if not (stale := [it for it in rivals if it.host not in fresh and self._may_lose_its_place(it)]):
                break
            self._waiting.update((candidate.host, candidate) for candidate in self._topology.look_at(stale))
            fresh.update(candidate.host for candidate in stale)
        room = (self._topology.settings.stop_after or done + len(batch)) - done
        return [candidate.host for candidate in batch[:room]]

    def _tell_if_reordered(self, batch: Sequence[str]) -> None:
        due = [host for host in self._expected if host in self._waiting][: len(batch)]
        if passed := [self._waiting[host] for host in due if host not in batch]:
            early = [self._waiting[host] for host in batch if host not in due]
            roles = {entry.host: entry.role for entry in self._progress.plan}
            hosts, ahead_of = (tuple(it.host for it in side) for side in (early, passed))
            self._changes.recorder.emit(
                events.Reordered(hosts, ahead_of, _why_reordered(early, passed, roles))
            )
            self._expected = [it.host for group in make_batches(self._waiting.values()) for it in group]

    def _may_lose_its_place(self, candidate: Candidate) -> bool:
        """By recovering, coming to lead, or falling ill. A lone host that falls ill is still next."""
        clusters = self._topology.clusters_of(candidate.host)
        may_lead = any(cluster.has_leaders for cluster in clusters)
        return bool(candidate.unhealthy) or may_lead or candidate.batch_size > 1

    def _take(self, batch: Sequence[str]) -> None:
        for host in batch:
            self._waiting.pop(host, None)
        later = [candidate.host for group in make_batches(self._waiting.values()) for candidate in group]
        each(HostSequence.run, sequences_for(self._request, self._changes, batch, later), width=len(batch))
        self._unsoaked = self._disturbed(batch)


def _why_reordered(early: Sequence[Candidate], passed: Sequence[Candidate], roles: Mapping[str, str]) -> str:
    """What the last look found that bears on the order. `roles` are those of the plan."""
    reasons = [f"{it.host} is unhealthy ({it.unhealthy})" for it in early if it.unhealthy]
    for it in passed:
        if roles[it.host].startswith("unhealthy") and not it.unhealthy:
            reasons.append(f"{it.host} has recovered")
        elif it.weight > early[0].weight:
            reasons.append(
                f"{it.host} now leads" + (f" more than {early[0].host}" if early[0].weight else "")
            )
    former_leaders = (it for it in early if roles[it.host].startswith("leader") and not it.weight)
    reasons += [f"{it.host} no longer leads" for it in former_leaders]
    return "; ".join(reasons) or "their health or leadership has changed since the plan"


def sequences_for(
    request: Request, changes: Changes, batch: Sequence[str], later: Sequence[str] = ()
) -> list[HostSequence]:
    changes.batch = frozenset(batch)
    done = changes.recorder.progress.finished_with
    checks = cluster_checks(changes.topology, batch)

    def turn_of(host: str) -> HostTurn:
        pending = [other for other in (*batch, *later) if other != host]
        return HostTurn(host, changes, leaving=batch, pending=pending, done=done, stop=request.stop)

    return [HostSequence(turn_of(host), checks) for host in batch]


def turn_for_the_run(changes: Changes, cluster: Cluster) -> HostTurn:
    progress = changes.recorder.progress
    return HostTurn(WHOLE_RUN, changes, cluster.name, pending=progress.remaining, done=progress.finished_with)


def end_clusters(changes: Changes) -> None:
    errors = []
    for cluster in reversed(changes.topology.clusters):
        try:
            cluster.end_run(turn_for_the_run(changes, cluster))
        except FabrollError as error:  # It is no reason to leave another cluster's changes standing.
            errors.append(error)
    if errors:
        raise errors[0]
    changes.undo_the_rest(WHOLE_RUN)
