"""An Invoke task that sees all its hosts at once, under `fab`, `invoke` and plain Python.

`fab -H` calls a task once for each host. So a pre-task marks that Invoke is the caller, those calls only
collect their connections, and a post-task, which Fabric runs once, does the work.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import fabric
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from fabroll.cli.definition import Definition, Target
from fabroll.clusters.registry import Registry
from fabroll.inventory.roster import parse_hosts
from fabroll.inventory.settings import flag_for
from fabroll.model.errors import FabrollError, UsageError
from fabroll.roll.request import Request

R = TypeVar("R")

_REPEATABLE = ("allow", "load_balancer")
_HOSTS_HELP = "The hosts, as a,b or user@a:port, where there is no -H."
_JSON_HELP = "Print one JSON document on standard output, and the rest on standard error."


class ClusterTask(Task[Any], Generic[R]):
    def __init__(self, definition: Definition[R]) -> None:
        calls = _Calls(definition)

        # Functions rather than bound methods: Collection.from_module deep-copies tasks, and would part them.
        def body(context: Context, **flags: Any) -> None:
            calls.collect(context, flags)

        def from_invoke() -> bool:
            return calls.armed

        body.__name__, body.__doc__ = definition.name.replace("-", "_"), definition.work.__doc__
        begin: Any = _Bracket(lambda context: calls.arm(), name=f"{definition.name}:begin")
        finish: Any = _Bracket(lambda context: calls.finish(), name=f"{definition.name}:finish")
        super().__init__(body, positional=[], pre=[begin], post=[finish])
        self._definition, self._from_invoke = definition, from_invoke

    def __call__(self, target: Target = None, /, **options: Any) -> R:
        if self._from_invoke():
            return super().__call__(target, **options)  # type: ignore[no-any-return]
        with self._definition.prepare_from_python(target, options) as request:
            return self._definition.work(request)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        """Invoke asks every task, whichever is to run. A broken package must stop only fabroll's."""
        try:
            settings = self._definition.flags(Registry.with_types())
        except UsageError as error:
            if any(word.rpartition(".")[2] == self._definition.name for word in sys.argv[1:]):
                _refuse(self._definition, error)
            return []
        return [
            *(_flag(name, it.help, is_switch=it.default is False) for name, it in settings.items()),
            *(_flag(name, help) for name, help in self._definition.arguments.items()),
            _flag("hosts", _HOSTS_HELP),
            _flag("json", _JSON_HELP, is_switch=True),
        ]


def _flag(name: str, help: str, *, is_switch: bool = False) -> Argument:
    """Values stay text, since Invoke's conversions raise tracebacks. A short flag would shadow fab's own."""
    kind = bool if is_switch else list if name in _REPEATABLE else str
    default: object = None if kind is str else kind()
    return Argument(
        name.replace("_", "-"), kind=kind, default=default, help=help, attr_name=name if "_" in name else None
    )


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
    json: bool = False
    prepared: AbstractContextManager[Request] | FabrollError | None = None

    def arm(self) -> None:
        gc.freeze()  # Python would otherwise spend 0.15 s at exit looking for garbage among the imports.
        try:
            _check_hosts(sys.argv[1:])
            _check_repeatable_flags(sys.argv[1:])
        except UsageError as error:  # Reported now, before Fabric makes connections of it.
            _refuse(self.definition, error)
        self.armed, self.connections, self.prepared = True, [], None

    def collect(self, context: Context, flags: dict[str, Any]) -> None:
        if isinstance(context, fabric.Connection):
            self.connections.append(context)
        if self.prepared is None:
            options = {name: value for name, value in flags.items() if value not in (None, False, [])}
            self.json = options.pop("json", False)
            try:
                self.prepared = self.definition.prepare(context.config, self.connections, options)
            except FabrollError as error:
                self.prepared = error

    def finish(self) -> None:
        self.armed = False
        if self.prepared is not None and (status := self.definition.perform(self.prepared, json=self.json)):
            raise Exit(code=status)


def _refuse(definition: Definition[Any], error: UsageError) -> None:
    raise Exit(code=definition.perform(error, json="--json" in sys.argv))


def _check_hosts(words: Sequence[str]) -> None:
    """An empty -H, as from an unset variable, looks like none, which with --inventory means every host."""
    lists = [after for word, after in zip(words, [*words[1:], ""], strict=False) if word == "-H"]
    lists += [word[2:].removeprefix("=") for word in words if word.startswith("-H") and word != "-H"]
    if len(lists) > 1:
        raise UsageError("-H is given twice, and only the last would count; give it once, as a,b")
    for typed in lists:
        if not typed.strip():
            raise UsageError("no hosts: -H is empty")
        if not all(parse_hosts(host) for host in typed.split(",")):
            raise UsageError(f"-H {typed} has an empty host name in it")


def _check_repeatable_flags(words: Sequence[str]) -> None:
    """Invoke drops one that has no value."""
    flags = set(map(flag_for, _REPEATABLE))
    for word, after in zip(words, [*words[1:], ""], strict=False):
        if word.removesuffix("=") in flags and (word.endswith("=") or not after or after.startswith("-")):
            raise UsageError(f"{word} needs a value")
