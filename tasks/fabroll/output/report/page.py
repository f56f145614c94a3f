"""The events of a run, put through the page's template."""

from __future__ import annotations

import shlex
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fabroll.model.commands import Command, command_name
from fabroll.model.events import Changing, Event, Noted, Undone
from fabroll.output import wording
from fabroll.output.report.timeline import parts_of
from fabroll.output.sanitise import printable
from fabroll.roll.progress import Progress

if TYPE_CHECKING:
    from jinja2 import Template


def render_report(events: Sequence[Event]) -> str:
    """Any run will do: refused, dry, killed, resumed or still going. Times are in this machine's zone."""
    progress = Progress(events)
    return _template().render(
        result=progress.result(),
        mode=progress.mode,
        started=progress.started,
        ended=progress.ended,
        began_at=min((event.at for event in events), default=None),
        parts=parts_of(events),
        commands=[(event, _command(event)) for event in events if isinstance(event, Changing | Undone)],
        notes=[event for event in events if isinstance(event, Noted)],
    )


def _command(event: Changing | Undone) -> Command:
    change = event.made.change
    return change.command if isinstance(event, Changing) else change.undo or ()


def _template() -> Template:
    import jinja2  # Slow to import, and most runs make no report.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_sanitised,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["wording"] = wording
    environment.filters.update(
        clock=lambda at: time.strftime("%H:%M:%S", time.localtime(at)),
        moment=lambda at: time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(at)),
        duration=wording.duration,
        shell=shlex.join,
        command_name=command_name,
    )
    environment.tests["undone"] = lambda event: isinstance(event, Undone)
    return environment.get_template("page.html")


def _sanitised(value: object) -> object:
    """Applied to all that the template prints. Markup comes from a macro, and so has been through here."""
    return value if hasattr(value, "__html__") else printable(str(value))
