"""What a task is, apart from how Invoke comes to call it."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
from invoke.config import Config, DataProxy

from fabroll.cli.invocation import Invocation
from fabroll.cli.signals import stopping_safely
from fabroll.hosts.ssh import Connector
from fabroll.inventory.selection import resolve_settings
from fabroll.inventory.spelling import suggest
from fabroll.model.errors import FabrollError, Interrupted, UsageError
from fabroll.output.terminal import Terminal, write_json

R = TypeVar("R")

_PYTHON_ONLY = ("clusters", "on_event")


@dataclass(frozen=True)
class Definition(Generic[R]):
    name: str
    work: Callable[[Invocation], R]  # Its docstring is the task's help.
    show: Callable[[Terminal, R], None]
    settings: Sequence[str]  # Those that it takes as flags.
    arguments: Mapping[str, str] = field(default_factory=dict)  # Its own flags, with their help.
    json_on_error: Mapping[str, object] = field(default_factory=dict)  # Keys that scripts always find.

    def prepare(self, config: Config | None, options: Mapping[str, Any]) -> Invocation:
        """Take from the configuration now: Invoke reloads it for each task."""
        known = [*self.settings, *self.arguments, "hosts", *_PYTHON_ONLY]
        for name in options.keys() - known:
            raise UsageError(f"{self.name} has no option {name}{suggest(name, known)}")
        given = {name: value for name, value in options.items() if value is not None}
        flags = {name: given[name] for name in self.settings if name in given}
        if config is not None and config["run"]["dry"] and "dry_run" in self.settings:
            flags["dry_run"] = True
        section = config.get("fabroll") if config is not None else None
        if not isinstance(section, Mapping | DataProxy | None):
            raise UsageError("the fabroll: section of the configuration must be a mapping of settings")
        return Invocation(
            task=self.name,
            connector=Connector(config),
            config=dict(section.items()) if section else {},
            flags=flags,
            arguments={name: given.get(name) for name in self.arguments},
            own_types=given.get("clusters", ()),
            listeners=[given["on_event"]] if "on_event" in given else [],
        )

    def call(self, invocation: Invocation, connections: Iterable[Any], hosts: object) -> R:
        with closing(invocation.connector):
            invocation.name_hosts(list(connections), hosts)
            resolve_settings(invocation.flags, invocation.config)  # Checked even if the task uses none.
            return self.work(invocation)

    def perform(
        self, start: Callable[[], Invocation], connections: Sequence[Any], hosts: object, json: bool
    ) -> int:
        """As a command: print, and give the exit status."""
        with Terminal(sys.stderr if json else sys.stdout) as terminal:
            result, error = self._attempt(terminal, start, connections, hosts)
            if result is not None:
                self.show(terminal, result)
            elif error:
                terminal.findings(error.findings)
        if error and (result is None or not (json or sys.stdout.isatty())):
            Terminal(sys.stderr).error(str(error))
        if json:
            write_json(self._document(result, error), sys.stdout)
        return error.exit_status if error else getattr(result, "exit_status", 0)

    def _attempt(
        self, terminal: Terminal, start: Callable[[], Invocation], connections: Sequence[Any], hosts: object
    ) -> tuple[Any, FabrollError | None]:
        try:
            invocation = start()
            invocation.listeners.append(terminal)
            invocation.recall = terminal.recall
            invocation.ask = terminal.ask if sys.stdin and sys.stdin.isatty() else None
            with stopping_safely(invocation.stop, terminal.line):
                return self.call(invocation, connections, hosts), None
        except FabrollError as error:
            return error.result, error
        except KeyboardInterrupt:
            return None, Interrupted("interrupted")

    def _document(self, result: Any, error: FabrollError | None) -> dict[str, object]:
        document: dict[str, object] = {}
        if error:
            document = {**self.json_on_error, "error": str(error), "findings": list(error.findings)}
        if result is not None:
            document |= result.to_json() if hasattr(result, "to_json") else msgspec.to_builtins(result)
        return document
