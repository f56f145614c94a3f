"""Pacemaker's own scheduler, run on a private copy of the CIB that never leaves the host."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from xml.etree.ElementTree import Element, tostring

from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.fitness import replicas
from fabroll.clusters.pacemaker.reading import Action, read_actions, read_status, split_simulation
from fabroll.clusters.pacemaker.status import Status
from fabroll.clusters.pacemaker.tools import CRM_MON, NEXT_PART, Tools, parsed, read_parts
from fabroll.extension import Command, Host, HostError, script

# A killed run cannot clean up, so the next one does. /run is in memory and the folder is root's alone.
_OPEN = f"""\
find /run -maxdepth 1 -name 'fabroll-rehearsal.*' -mmin +60 -exec rm -rf {{}} +
folder=$(mktemp -d /run/fabroll-rehearsal.XXXXXX) || exit
cibadmin --query >"$folder/0.xml" || {{ rm -rf "$folder"; exit 1; }}
printf %s "$folder"
{NEXT_PART}
export CIB_file="$folder/0.xml"
{CRM_MON}"""

_STEP = f"""\
cd "$1" && cp "$2.xml" edited.xml || exit
export CIB_shadow_dir="$1"
CIB_file=$1/edited.xml sh -ec "$4" >/dev/null && crm_simulate -x edited.xml -S -O "$3.xml" || exit
{NEXT_PART}
export CIB_file="$1/$3.xml"
{CRM_MON}"""


@dataclass(frozen=True)
class Scene:
    """One state of the copy, and the actions that led to it."""

    number: int
    status: Status
    actions: tuple[Action, ...] = ()
    executed: tuple[str, ...] = ()


class Rehearsal:
    def __init__(self, host: Host) -> None:
        self._host, self._numbers = host, count(1)
        self._folder, status = read_parts(host, script("rehearsal", _OPEN), 2, once=True)
        self.start = Scene(0, parsed(host, status, read_status))

    def after(self, scene: Scene, edits: Sequence[Command]) -> Scene:
        """Where the cluster would come to rest after these cibadmin commands."""
        number, commands = next(self._numbers), "\n".join(map(shlex.join, edits))
        step = script("crm_simulate", _STEP, self._folder, str(scene.number), str(number), commands)
        transition, status = read_parts(self._host, step, 2, once=True)
        return Scene(
            number,
            parsed(self._host, status, read_status),
            parsed(self._host, transition, read_actions),
            split_simulation(transition).executed(),
        )

    def close(self) -> None:
        with suppress(HostError):
            self._host.ask(("rm", "-rf", "--", self._folder))


@contextmanager
def rehearsing(tools: Tools) -> Iterator[Rehearsal]:
    rehearsal = tools.ask(Rehearsal)
    try:
        yield rehearsal
    finally:
        rehearsal.close()


def score_swaps(cib: Cib, before: Status, after: Status) -> list[Command]:
    """After a failover the agent gives the new primary the best score. The scheduler cannot know that."""
    was, now = ({it.name: it.score for it in replicas(cib, status, "Promoted")} for status in (before, after))
    commands: list[Command] = []
    for name in was.keys() & now.keys():
        old, new = was[name], now[name]
        if old and new and old != new:
            best, worst = max(old.value, new.value), min(old.value, new.value)
            for score, value in ((new, best), (old, worst)):
                xml = tostring(Element("nvpair", id=score.id, value=str(value)), encoding="unicode")
                commands.append(("cibadmin", "--modify", "--xml-text", xml))
    return commands
