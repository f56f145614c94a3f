"""The sections of crm_simulate's text output."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fabroll.clusters.pacemaker.reading.paste import Line, lines_of
from fabroll.clusters.pacemaker.reading.text_status import read_text_status
from fabroll.clusters.pacemaker.status import Status
from fabroll.extension import UsageError

_PREAMBLE = ""
_BEFORE = "current cluster status"
_SUMMARY = "transition summary"
_EXECUTION = "executing cluster transition"
_AFTER = "revised cluster status"
_ASIDES = (
    "performing requested modifications",
    "allocation scores",
    "assignment scores",
    "utilization information",
    "allocation scores and utilization information",
    "assignment scores and utilization information",
)
_HEADINGS = {_BEFORE, _SUMMARY, _EXECUTION, _AFTER, *_ASIDES}

# What some versions print between the sections, under no heading.
_REMARK = re.compile(
    r"Using the original execution date|Setting effective cluster time|(?:Original|Remaining): \S+ capacity"
    r"|\S+: \S+ (?:allocation score|utilization) on |\S+ promotion score on "
)


def is_simulation(text: str) -> bool:
    return _BEFORE in text.lower() and any(line.heading == _BEFORE for line in lines_of(text))


@dataclass(frozen=True)
class SimulationText:
    sections: Mapping[str, Sequence[Line]]

    def before(self) -> Status:
        return self._status(_BEFORE)

    def after(self) -> Status | None:
        return self._status(_AFTER) if _AFTER in self.sections else None

    def summary(self) -> list[Line]:
        """A blank line ends the list, unless a bullet takes it up again."""
        entries, after_blank = [], False
        for line in self._section(_SUMMARY):
            if line.text and not line.bulleted and (after_blank or line.ends_output):
                break
            after_blank = not line.text
            if line.text:
                entries.append(line)
        return entries

    def executed(self) -> tuple[str, ...]:
        return tuple(line.text for line in self.sections.get(_EXECUTION, ()) if line.bulleted)

    def failure(self) -> str | None:
        texts = (line.text for line in self.sections.get(_EXECUTION, ()))
        return next((text for text in texts if text.startswith("Transition failed")), None)

    def _section(self, heading: str) -> Sequence[Line]:
        if heading not in self.sections:
            raise UsageError(
                f'the input has no "{heading}" section; give the whole output of '
                "`crm_simulate --simulate`, without --quiet, --show-scores or --show-utilization"
            )
        return self.sections[heading]

    def _status(self, heading: str) -> Status:
        # The maintenance banner may stand above the first heading, and holds for both statuses.
        lines = [*self.sections[_PREAMBLE], Line("Full List of Resources:"), *self._section(heading)]
        return read_text_status(lines)


def split_simulation(text: str) -> SimulationText:
    current: list[Line] = []
    sections = {_PREAMBLE: current}
    for line in lines_of(text):
        heading = line.text.lower().removesuffix(":")
        if heading in sections and heading in _HEADINGS:
            raise UsageError("the input holds more than one simulation; keep only the one to be read")
        if heading in _HEADINGS:
            current = sections[heading] = []
        elif not _REMARK.match(line.text):
            current.append(line)
    return SimulationText(sections)
