"""The whole roll, rehearsed: each departure, its bans, and each return."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fabroll.clusters.pacemaker import placement
from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.codes import PacemakerCode
from fabroll.clusters.pacemaker.departure import Absence, predict_departure
from fabroll.clusters.pacemaker.rehearsal import rehearsing, score_swaps
from fabroll.clusters.pacemaker.status import Node, Status
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.extension import Finding, Forecast


def forecast_roll(tools: Tools, cib: Cib, absence: Absence, batches: Sequence[Sequence[Node]]) -> Forecast:
    """Findings and moves are by node name."""
    findings: list[Finding] = []
    moves: dict[str, list[str]] = defaultdict(list)
    counts: Counter[str] = Counter()

    def record(batch: Sequence[Node], before: Status, after: Status, when: str = "") -> None:
        leaving = [node.name for node in batch]
        for name, (source, destination) in placement.moves(before, after).items():
            counts[name] += 1
            again = f" (move {counts[name]})" if counts[name] > 1 else ""
            if source in leaving:
                moves[source].append(f"{name} to {destination}{again}")
                continue
            moves[leaving[0]].append(f"{name} from {source} to {destination}{when}{again}")
            message = f"{name} will also move from {source} to {destination}{when}"
            findings.append(PacemakerCode.MOVES_AGAIN.finding(leaving[0], message))

    with rehearsing(tools) as rehearsal:
        scene = rehearsal.start
        for index, batch in enumerate(batches):
            pending = [node.name for later in batches[index + 1 :] for node in later]
            departure = predict_departure(rehearsal, scene, cib, absence, batch, pending)
            findings += departure.findings
            away = departure.after
            if not (away.actions or departure.steering):  # So its return changes nothing either.
                continue
            come_back = [absence.of(node).undo or () for node in batch]
            back = rehearsal.after(away, [*score_swaps(cib, scene.status, away.status), *come_back])
            record(batch, scene.status, away.status)
            record(batch, away.status, back.status, " once this host is back")
            scene = back
    return Forecast(findings, moves)
