"""What crm_simulate says: the status before, the actions, and the status after."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element

from fabroll.clusters.pacemaker.health import judge_status
from fabroll.clusters.pacemaker.reading.actions import Action, action_in_element, action_in_line
from fabroll.clusters.pacemaker.reading.simulation_text import split_simulation
from fabroll.clusters.pacemaker.reading.source import refuse_oversized
from fabroll.clusters.pacemaker.reading.xml_document import find_xml
from fabroll.clusters.pacemaker.reading.xml_status import status_within
from fabroll.clusters.pacemaker.status import Status
from fabroll.extension import UsageError


@dataclass(frozen=True)
class Simulation:
    before: Status
    actions: tuple[Action, ...]
    executed: tuple[str, ...]
    after: Status | None  # None where the actions were only planned, as with --run.
    failure: str | None = None  # Set where the transition could not be carried to its end.

    def to_json(self) -> dict[str, object]:
        return {
            "before": judge_status(self.before).to_json(),
            "actions": [action.to_json() for action in self.actions],
            "executed": list(self.executed),
            "after": judge_status(self.after).to_json() if self.after else None,
            "failure": self.failure,
        }


def read_simulation(text: str) -> Simulation:
    """Read crm_simulate's text or XML. Raises `UsageError` for anything else."""
    refuse_oversized(len(text))
    root = find_xml(text)
    if root is not None:
        return _from_xml(root)
    output = split_simulation(text)
    before = output.before()
    actions = tuple(map(action_in_line, output.summary()))
    return Simulation(before, actions, output.executed(), output.after(), output.failure())


def read_actions(text: str) -> tuple[Action, ...]:
    """One action for each line of the transition summary in crm_simulate's text. The rest is not read."""
    refuse_oversized(len(text))
    return tuple(map(action_in_line, split_simulation(text).summary()))


def _from_xml(root: Element) -> Simulation:
    before, after = root.find("cluster_status"), root.find("revised_cluster_status")
    if before is None:
        raise UsageError("this XML is not from crm_simulate: it has no <cluster_status>")
    return Simulation(
        before=status_within(before),
        actions=tuple(map(action_in_element, root.findall("actions/*"))),
        executed=tuple(" ".join([step.tag, *step.attrib.values()]) for step in root.findall("transition/*")),
        after=None if after is None else status_within(after),
    )
