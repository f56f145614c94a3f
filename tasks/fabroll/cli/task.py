"""An Invoke task that sees all its hosts at once, under `fab`, `invoke` and plain Python.

`fab -H` calls a task once for each host. So a pre-task marks that Invoke is the caller, those calls only
collect their connections, and a post-task, which Fabric runs once, does the work.
"""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import fabric
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from fabroll.cli.command_line import REPEATABLE, check_command_line
from fabroll.cli.definition import Definition
from fabroll.cli.invocation import Invocation
from fabroll.inventory.settings import SPECS, Settings
from fabroll.model.errors import FabrollError, UsageError

R = TypeVar("R")

_COMMON_HELP = {
    "hosts": "The hosts, as a,b or user@a:port, where there is no -H.",
    "json": "Print one JSON document on standard output, and the rest on standard error.",
}


class ClusterTask(Task[Any], Generic[R]):
    def __init__(self, definition: Definition[R]) -> None:
        calls = _Calls(definition)

        # Functions rather than bound methods: Collection.from_module deep-copies tasks, and would part them.
        def body(context: Context, **flags: Any) -> None:
            calls.collect(context, flags)

        def from_invoke() -> bool:
            return calls.armed

        help_texts = {name: SPECS[name].help for name in definition.settings} | {
            **definition.arguments,
            **_COMMON_HELP,
        }
        body.__name__, body.__doc__ = definition.name.replace("-", "_"), definition.work.__doc__
        body.__signature__ = _signature(help_texts)  # type: ignore[attr-defined]
        begin: Any = _Bracket(lambda context: calls.arm(), name=f"{definition.name}:begin")
        finish: Any = _Bracket(lambda context: calls.finish(), name=f"{definition.name}:finish")
        super().__init__(
            body,
            help=help_texts,
            iterable=REPEATABLE,
            auto_shortflags=False,  # They would shadow fab's own -i, -t and -h.
            pre=[begin],
            post=[finish],
        )
        self._definition, self._from_invoke = definition, from_invoke

    def __call__(self, target: Context | Iterable[fabric.Connection] | None = None, /, **options: Any) -> R:
        """From Python: a Connection, a Group or list of them, or else a Context or nothing, with `hosts=`."""
        if self._from_invoke():
            return super().__call__(target, **options)  # type: ignore[no-any-return]
        connections = _connections(target)
        source = connections[0] if connections else target
        invocation = self._definition.prepare(source.config if isinstance(source, Context) else None, options)
        return self._definition.call(invocation, connections, options.get("hosts"))


class _Bracket(Task[Callable[..., Any]]):
    """Equal to nothing, or Invoke would drop it as a duplicate when a task is run twice."""

    def __eq__(self, other: object) -> bool:
        return False

    __hash__ = object.__hash__


@dataclass
class _Calls:
    definition: Definition[Any]
    armed: bool = False
    connections: list[fabric.Connection] = field(default_factory=list)
    flags: dict[str, Any] = field(default_factory=dict)
    prepared: Invocation | FabrollError | None = None

    def arm(self) -> None:
        self.armed, self.connections, self.prepared = True, [], None
        gc.freeze()  # Python would otherwise spend 0.15 s at exit looking for garbage among the imports.
        try:
            check_command_line(sys.argv[1:])
        except UsageError as error:  # Reported now, before Fabric makes connections of it.
            self.prepared, self.flags = error, {"json": True} if "--json" in sys.argv else {}
            self.finish()

    def collect(self, context: Context, flags: dict[str, Any]) -> None:
        if isinstance(context, fabric.Connection):
            self.connections.append(context)
        if self.prepared is None:
            self.flags = {name: value for name, value in flags.items() if value not in (None, False, [])}
            try:
                options = {name: value for name, value in self.flags.items() if name != "json"}
                self.prepared = self.definition.prepare(context.config, options)
            except FabrollError as error:
                self.prepared = error

    def finish(self) -> None:
        self.armed = False
        if self.prepared is not None:
            hosts, json = self.flags.get("hosts"), "json" in self.flags
            if status := self.definition.perform(self._invocation, self.connections, hosts, json):
                raise Exit(code=status)

    def _invocation(self) -> Invocation:
        if not isinstance(self.prepared, Invocation):
            raise self.prepared or UsageError("the task was never called")
        return self.prepared


def _signature(flags: Iterable[str]) -> inspect.Signature:
    """Invoke reads a task's flags from this. Values stay text, since its own conversions raise tracebacks."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    is_switch = {name: name == "json" or getattr(Settings, name, None) is False for name in flags}
    parameters = (
        inspect.Parameter(name, kind, default=False if on else None) for name, on in is_switch.items()
    )
    return inspect.Signature([inspect.Parameter("context", kind), *parameters])


def _connections(target: object) -> list[fabric.Connection]:
    if isinstance(target, fabric.Connection):
        return [target]
    if target is None or isinstance(target, Context):
        return []
    connections = list(target) if isinstance(target, Iterable) else [target]
    if not connections:
        raise UsageError("no hosts: the group of connections is empty")
    if not all(isinstance(connection, fabric.Connection) for connection in connections):
        raise UsageError("the first argument must be Fabric connections; give host names as hosts=")
    return connections
