"""What Pacemaker would do if a node left."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabroll.clusters.pacemaker.departure import Absence, predict_departure
from fabroll.clusters.pacemaker.lookup import named_node
from fabroll.clusters.pacemaker.membership import tools_for
from fabroll.clusters.pacemaker.reading import Simulation
from fabroll.clusters.pacemaker.rehearsal import rehearsing
from fabroll.hosts.survey import Survey
from fabroll.model.findings import Finding


@dataclass(frozen=True)
class Prediction:
    simulation: Simulation
    findings: Sequence[Finding] = ()  # What would keep a roll from taking the node.

    def to_json(self) -> dict[str, object]:
        return {**self.simulation.to_json(), "findings": list(self.findings)}


def simulate_departure(survey: Survey, name: str) -> Prediction:
    """Standby stands for leaving: `--node-down` would hide what has nowhere to go."""
    tools = tools_for(survey)
    with rehearsing(tools) as rehearsal:
        before = rehearsal.start
        nodes = [named_node(tools, before.status, name)]
        departure = predict_departure(rehearsal, before, tools.view().cib, Absence(tools.via), nodes)
    after = departure.after
    return Prediction(
        Simulation(before.status, after.actions, after.executed, after.status),
        tools.by_host(departure.findings),
    )
