"""What a kind of cluster adds to the protocol: a way to be found."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from fabroll.hosts.survey import Survey
from fabroll.inventory.roster import Roster
from fabroll.model.cluster import Cluster
from fabroll.model.findings import Finding


class ClusterType(Cluster):
    """Subclass this to teach fabroll a kind of cluster."""

    # Shell fragments that ride along on the survey's one round trip. `Survey.probed` has their output.
    probes: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def may_matter(cls, roster: Roster) -> bool:
        """False spares this run the probes and the discovery."""
        return True

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterable[Cluster | Finding]:
        """The clusters of this kind among the hosts. `found` has those of the kinds asked before.

        Findings among them are reported in the preflight, as is a `FabrollError` raised here.
        """
        raise NotImplementedError
