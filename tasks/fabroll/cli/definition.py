"""What a task is, apart from how Invoke comes to call it: options in, a result and an exit status out."""

import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import fabric
import msgspec
from invoke.config import Config, DataProxy
from invoke.context import Context

from fabroll.clusters.registry import Registry
from fabroll.hosts.ssh import Connector
from fabroll.inventory.roster import Login, parse_hosts
from fabroll.inventory.settings import CORE_SETTINGS, Setting
from fabroll.inventory.values import suggest
from fabroll.model.errors import FabrollError, Interrupted, UsageError
from fabroll.output.terminal import Terminal, write_json
from fabroll.roll.request import Request, StopSwitch

R = TypeVar("R")

# Which of fabroll's own settings each sort of task takes as flags. A cluster type's name their tasks.
WHO = ("inventory", "group", "limit", "timeout")
LOOKING = (*WHO, "peers")
READINESS = ("health_url", "health_port", "health_command", "ca_file", "stable_for")
CHANGING = ("allow", "dry_run", "yes")

# From Python: a Connection, a Group or list of them, or else a Context or nothing, with `hosts=`.
Target = Context | Iterable[fabric.Connection] | None

_PYTHON_ONLY = ("clusters", "on_event")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Definition(Generic[R]):
    name: str
    work: Callable[[Request], R]  # Its docstring is the task's help.
    show: Callable[[Terminal, R], None]
    settings: Sequence[str]
    arguments: Mapping[str, str] = field(default_factory=dict)  # Its own flags, with their help.
    json_on_error: Mapping[str, object] = field(default_factory=dict)  # Keys that scripts always find.

    def flags(self, registry: Registry) -> dict[str, Setting[Any]]:
        known = registry.reader.known
        of_types = (name for name, it in known.items() if name not in CORE_SETTINGS and self.name in it.tasks)
        return {name: known[name] for name in (*self.settings, *of_types)}

    def prepare(
        self, config: Config | None, connections: Sequence[fabric.Connection], options: Mapping[str, Any]
    ) -> AbstractContextManager[Request]:
        """It reads `connections` on entry, but the configuration now: Invoke reloads that for each task."""
        given = {name: value for name, value in options.items() if value is not None}
        registry = Registry.with_types(given.get("clusters", ()))
        settings = self.flags(registry)
        known = [*settings, *self.arguments, "hosts", *_PYTHON_ONLY]
        for name in options.keys() - known:
            raise UsageError(f"{self.name} has no option {name}{suggest(name, known)}")
        flags = {name: given[name] for name in settings if name in given}
        if config is not None and config["run"]["dry"] and "dry_run" in settings:
            flags["dry_run"] = True
        section = config.get("fabroll") if config is not None else None
        if not isinstance(section, Mapping | DataProxy | None):
            raise UsageError("the fabroll: section of the configuration must be a mapping of settings")
        connector = Connector(config)
        request = Request(
            task=self.name,
            named=(),
            flags=flags,
            connect=connector.shell,
            registry=registry,
            config=dict(section.items()) if section else {},
            arguments={name: given.get(name) for name in self.arguments},
            listeners=[given["on_event"]] if "on_event" in given else [],
        )
        return _connected(request, connector, connections, given.get("hosts"))

    def prepare_from_python(
        self, target: Target, options: Mapping[str, Any]
    ) -> AbstractContextManager[Request]:
        connections = _connections(target)
        source = connections[0] if connections else target
        return self.prepare(source.config if isinstance(source, Context) else None, connections, options)

    def perform(self, prepared: AbstractContextManager[Request] | FabrollError, *, json: bool) -> int:
        """As a command: print, and give the exit status."""
        with Terminal(sys.stderr if json else sys.stdout) as terminal:
            result, error = self._attempt(terminal, prepared)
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
        self, terminal: Terminal, prepared: AbstractContextManager[Request] | FabrollError
    ) -> tuple[Any, FabrollError | None]:
        if isinstance(prepared, FabrollError):
            return None, prepared
        ask = terminal.ask if sys.stdin and sys.stdin.isatty() else None
        try:
            with prepared as request, _stopping_safely(request.stop, terminal.line):
                return self.work(
                    replace(request, listeners=[terminal], recall=terminal.recall, ask=ask)
                ), None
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


@contextmanager
def _connected(
    request: Request, connector: Connector, connections: Sequence[fabric.Connection], hosts: object
) -> Iterator[Request]:
    with closing(connector):
        named = _named(connector, connections, hosts)
        request.settings()  # They are checked even if the task uses none.
        program = ["fabroll"] if shutil.which("fabroll") else [sys.executable, "-m", "fabroll"]
        yield replace(request, named=named, program=[*program, *connector.resume_flags()])


def _named(connector: Connector, connections: Sequence[fabric.Connection], hosts: object) -> list[Login]:
    """From Fabric's connections, as `fab -H` and Python callers give them, or else from --hosts."""
    named = [connector.adopt(connection) for connection in connections]
    parse_hosts([login.address for login in named])  # Fabric takes anything for a name.
    if hosts is None:
        return named
    if named:
        raise UsageError("the hosts are given twice, by -H or as connections, and by --hosts")
    if not (listed := parse_hosts(hosts)):
        raise UsageError("no hosts: --hosts is empty")
    return listed


@contextmanager
def _stopping_safely(stop: StopSwitch, say: Callable[[str], None]) -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP stop a run at its next safe point. A second Ctrl-C stops it at once."""

    def on_signal(number: int, frame: object) -> None:
        insists = stop.pressed and number == signal.SIGINT  # A hang-up often arrives twice.
        first, stop.pressed = not stop.pressed, True
        if insists or (first and not stop.must_wait):
            raise KeyboardInterrupt
        if first:  # From a thread, since the signal may have come in the middle of a write.
            notice = "Stopping at the next safe point. Ctrl-C again stops at once."
            threading.Thread(target=say, args=(notice,), daemon=True).start()

    # nohup means that a hang-up is to be ignored, and only the main thread may set handlers.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else set()
    handled = set(_SIGNALS) - ignored if threading.current_thread() is threading.main_thread() else set()
    previous = {number: signal.signal(number, on_signal) for number in handled}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
