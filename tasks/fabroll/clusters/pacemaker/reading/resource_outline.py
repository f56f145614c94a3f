"""Follow the nesting of a text status's resources."""

import re

from fabroll.clusters.pacemaker.reading.paste import Line
from fabroll.clusters.pacemaker.reading.resource_lines import (
    Collective,
    read_collective,
    read_instances,
    read_primitive,
    stopped_instance,
)
from fabroll.clusters.pacemaker.status import Parent, Resource

_NO_CONTENT = re.compile(r"Replica\[\d+\]|Resources:|(?i:No (?:active |inactive )?resources(?: configured)?)")


class ResourceOutline:
    """Indentation says what belongs to what. Where a paste has lost it, names still tell for a clone."""

    def __init__(self) -> None:
        self.listed: list[Resource] = []
        self.under_nodes: list[Resource] = []
        self._outer: Collective | None = None
        self._outer_indent = 0
        self._outer_start = 0  # Where in `listed` its members begin.
        self._inner: Parent | None = None  # A group within a clone.
        self._inner_indent = 0

    def read(self, line: Line, under_node: str | None) -> bool:
        """Take the line in if it is about resources, and say whether it was."""
        if collective := read_collective(line.text):
            self._open(collective, line.indent)
        elif resource := read_primitive(line.text, self._parents_of(line), under_node):
            if not resource.parents:
                self.close()
            (self.under_nodes if under_node and not resource.parents else self.listed).append(resource)
        elif self._clone and (instances := read_instances(line.text, self._clone)):
            self.listed += instances
        else:
            return bool(_NO_CONTENT.fullmatch(line.text))
        return True

    def close(self) -> None:
        # A clone that no node may run is a heading and nothing more.
        if self._clone and len(self.listed) == self._outer_start:
            self.listed.append(stopped_instance(self._clone))
        self._outer = self._inner = None

    @property
    def _clone(self) -> Collective | None:
        return self._outer if self._outer and self._outer.parent.kind == "clone" else None

    def _open(self, collective: Collective, indent: int) -> None:
        parent = collective.parent
        if self._clone and parent.kind == "group" and self._is_inside(parent.id, indent):
            self._inner, self._inner_indent = parent, indent
        else:
            self.close()
            self._outer, self._outer_indent, self._outer_start = collective, indent, len(self.listed)

    def _is_inside(self, name: str, indent: int) -> bool:
        is_copy = self._clone is not None and name.partition(":")[0] == self._clone.child
        return is_copy or indent > self._outer_indent

    def _parents_of(self, line: Line) -> tuple[Parent, ...]:
        if self._outer is None:
            return ()
        if self._inner and line.indent > self._inner_indent:
            return self._outer.parent, self._inner
        return (self._outer.parent,) if self._is_inside(line.text.partition(" ")[0], line.indent) else ()
