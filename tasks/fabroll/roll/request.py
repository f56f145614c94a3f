"""Everything that a roll is given from outside."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from fabroll.clusters.kind import ClusterType
from fabroll.hosts.survey import Connect
from fabroll.inventory.roster import Login, Roster
from fabroll.inventory.selection import select
from fabroll.model.events import Event, Listener


class StopSwitch:
    """A wish to stop, which the roll grants at its next safe point."""

    def __init__(self) -> None:
        self.pressed = False
        self.must_wait = False  # Whether stopping this instant could leave something changed.

    @contextmanager
    def waiting(self, must_wait: bool) -> Iterator[None]:
        before, self.must_wait = self.must_wait, must_wait
        try:
            yield
        finally:
            self.must_wait = before


@dataclass(frozen=True)
class Request:
    task: str
    named: Sequence[Login]
    flags: Mapping[str, object]  # The settings that were given, unparsed.
    connect: Connect
    cluster_types: Sequence[type[ClusterType]]
    config: Mapping[str, object] = field(default_factory=dict)
    listeners: Sequence[Listener] = ()
    recall: Callable[[Sequence[Event]], None] = lambda past: None  # Shown the journal of a resumed run.
    ask: Callable[[str], bool] | None = None  # None where nobody is there to answer.
    stop: StopSwitch = field(default_factory=StopSwitch)
    program: Sequence[str] = ("fabroll",)  # How a command that continues the run begins.

    def roster(self) -> Roster:
        return select(self.named, self.flags, self.config)
