"""The text of crm_mon, which `pcs status` and `crm status` wrap and crm_simulate imitates.

Old layouts have no headings above their nodes and resources, so a line is known by its own shape.
Sections decide only what to skip, and whether a line of no known shape has to be reported.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto

from fabroll.clusters.pacemaker.reading.assembly import assemble_nodes, assemble_resources
from fabroll.clusters.pacemaker.reading.failure_lines import read_failure, read_fence_action
from fabroll.clusters.pacemaker.reading.node_lines import read_node, read_node_list
from fabroll.clusters.pacemaker.reading.paste import Line
from fabroll.clusters.pacemaker.reading.resource_outline import ResourceOutline
from fabroll.clusters.pacemaker.reading.summary_lines import read_summary_line
from fabroll.clusters.pacemaker.status import Failure, FenceAction, Node, Status
from fabroll.extension import UsageError


class _Section(Enum):
    OUTSIDE = auto()  # The summary, pcs's warnings, and whatever surrounds the paste.
    BODY = auto()  # Nodes and resources.
    FAILURES = auto()
    FENCING = auto()
    SKIPPED = auto()


_COMPLETE_LISTS = ("full list of resources", "inactive resources")
_SKIPPED = (
    "node attributes",
    "migration summary",
    "operations",
    "tickets",
    "negative location constraints",
    "pcsd status",  # Whether pcs's own daemon answers, which says nothing of membership.
    "daemon status",
)
_HEADINGS = {
    "cluster summary": _Section.OUTSIDE,
    **dict.fromkeys(("node list", "active resources", *_COMPLETE_LISTS), _Section.BODY),
    **dict.fromkeys(("failed actions", "failed resource actions"), _Section.FAILURES),
    **dict.fromkeys(("failed fencing actions", "pending fencing actions"), _Section.FENCING),
    "fencing history": _Section.FENCING,
    **dict.fromkeys(_SKIPPED, _Section.SKIPPED),
}

# Too like a status's own lines to be passed over, wherever they stand.
_LOOKS_VITAL = re.compile(r"Current DC:|\w*Node [^\s:]+(?: \(\S+\))?: |\w+: \[ |\S+ \([^\s()]+\): ")


def read_text_status(lines: Iterable[Line]) -> Status:
    reader = _Reader()
    for line in lines:
        reader.read(line)
    return reader.status()


class _Reader:
    def __init__(self) -> None:
        self._summary = Status(nodes=(), dc_printed=False, stopped_hidden=True)
        self._nodes: list[Node] = []
        self._outline = ResourceOutline()
        self._failures: list[Failure] = []
        self._fence_actions: list[FenceAction] = []
        self._not_understood: list[str] = []
        self._section = _Section.OUTSIDE
        self._under_node: str | None = None  # With --group-by-node, resources follow their node's line.
        self._is_status = False
        self._first_stray: Line | None = None

    def read(self, line: Line) -> None:
        if not line.text:
            self._under_node = None
        elif line.heading in _HEADINGS:
            self._enter(line.heading)
        elif self._read_summary(line) or self._read_in_section(line):
            self._is_status = True
        elif line.ends_output:
            self._section = _Section.OUTSIDE
        elif self._must_be_understood(line):
            self._not_understood.append(line.excerpt)
        else:
            self._first_stray = self._first_stray or line

    def status(self) -> Status:
        if not self._is_status:
            raise UsageError(self._why_no_status())
        self._outline.close()
        return replace(
            self._summary,
            nodes=assemble_nodes(self._nodes),
            resources=assemble_resources(self._outline.listed, self._outline.under_nodes),
            failures=tuple(self._failures),
            fence_actions=tuple(self._fence_actions),
            not_understood=tuple(self._not_understood),
        )

    def _enter(self, heading: str) -> None:
        self._section = _HEADINGS[heading]
        self._under_node = None
        self._is_status |= self._section is _Section.BODY
        if heading in _COMPLETE_LISTS:
            self._summary = replace(self._summary, stopped_hidden=False)

    def _read_summary(self, line: Line) -> bool:
        summary = read_summary_line(line.text, self._summary)
        self._summary = summary or self._summary
        return summary is not None

    def _read_in_section(self, line: Line) -> bool:
        if self._section is _Section.FAILURES and (failure := read_failure(line.text)):
            self._failures.append(failure)
        elif self._section is _Section.FENCING and (fence_action := read_fence_action(line.text)):
            self._fence_actions.append(fence_action)
        elif self._section in (_Section.OUTSIDE, _Section.BODY) and self._read_body(line):
            self._section = _Section.BODY
        else:
            return False
        return True

    def _read_body(self, line: Line) -> bool:
        if node := read_node(line.text):
            self._nodes.append(node)
            self._under_node = node.name
        elif (nodes := read_node_list(line.text)) is not None:
            self._nodes += nodes
            self._under_node = None
        else:
            return self._outline.read(line, self._under_node)
        return True

    def _must_be_understood(self, line: Line) -> bool:
        if self._section is _Section.OUTSIDE:
            return bool(_LOOKS_VITAL.match(line.text))
        # A failure's entry goes on over lines without a bullet.
        return self._section is _Section.BODY or (self._section is _Section.FAILURES and line.bulleted)

    def _why_no_status(self) -> str:
        first = self._first_stray.excerpt if self._first_stray else next(iter(self._not_understood), None)
        if first is None:
            return "the input holds no output, so no Pacemaker status"
        return f'this is not the output of `pcs status`, `crm status` or `crm_mon`; it says "{first}"'
