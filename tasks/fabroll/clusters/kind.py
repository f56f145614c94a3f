"""What a kind of cluster adds to the protocol: a way to be found."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from fabroll.hosts.survey import Survey
from fabroll.model.cluster import Cluster


class ClusterType(Cluster):
    """Subclass this to teach fabroll a kind of cluster."""

    # Shell fragments that ride along on the survey's one round trip. `Survey.probed` has their output.
    probes: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def discover(cls, survey: Survey, found: Sequence[Cluster]) -> Iterable[Cluster]:
        """The clusters of this kind among the hosts. `found` has those of the kinds asked before.

        A `FabrollError` raised here becomes a preflight finding.
        """
        raise NotImplementedError
