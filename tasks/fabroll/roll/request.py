"""One call of a task, from the command line or from Python."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from fabroll.clusters.registry import Registry
from fabroll.hosts.survey import Connect, Survey, take_survey
from fabroll.inventory.roster import Login, Roster
from fabroll.inventory.settings import Settings
from fabroll.model.errors import Refused
from fabroll.model.events import Event, Listener

OUT_OF_SERVICE = "out-of-service"  # The task of a run that `fabroll.out_of_service` began.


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
    registry: Registry
    config: Mapping[str, object] = field(default_factory=dict)  # Its fabroll: section.
    arguments: Mapping[str, Any] = field(default_factory=dict)  # The task's own, such as --file.
    listeners: Sequence[Listener] = ()
    recall: Callable[[Sequence[Event]], None] = lambda past: None  # Shown the journal of a resumed run.
    ask: Callable[[str], bool] | None = None  # None where nobody is there to answer.
    stop: StopSwitch = field(default_factory=StopSwitch)
    program: Sequence[str] = ("fabroll",)  # How a command that continues the run begins.

    @property
    def has_hosts(self) -> bool:
        return bool(self.named or "inventory" in self.flags)

    def with_flags(self, **fixed: object) -> "Request":
        return replace(self, flags={**self.flags, **fixed})

    def settings(self) -> Settings:
        """For a task that needs no hosts."""
        return self.registry.reader.resolve(self.flags, self.config)

    def roster(self) -> Roster:
        return self.registry.roster(self.named, self.flags, self.config)

    def survey(self, probes: Mapping[str, str]) -> Survey:
        return take_survey(self.roster(), self.connect, probes)

    def complete_survey(self, probes: Mapping[str, str]) -> Survey:
        survey = self.survey(probes)
        if survey.troubles:
            raise Refused.over(survey.troubles.values())
        return survey
