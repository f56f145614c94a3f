"""An Invoke task that sees all its hosts at once, under `fab`, `invoke` and plain Python.

`fab -H` calls a task once for each host. So a pre-task marks that Invoke is the caller, those calls only
collect their connections, and a post-task, which Fabric runs once, does the work.
"""

from __future__ import annotations

import copy
import gc
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar

import fabric
import msgspec
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from fabroll.cli.flag_texts import BY_TASK
from fabroll.cli.signature import TASK_NAMES, Signature, Target
from fabroll.clusters.registry import registry_for_flags
from fabroll.inventory.roster import parse_hosts
from fabroll.inventory.settings import flag_for
from fabroll.model.errors import FabrollError, Interrupted, UsageError
from fabroll.output import wording
from fabroll.output.terminal import Terminal, write_json
from fabroll.roll.progress import RollResult
from fabroll.roll.request import Request, StopSwitch

R = TypeVar("R")

_REPEATABLE = ("allow", "ignore", "load_balancer", "skip")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_HOSTS_HELP = "Name the hosts, as in m1,m2 or admin@m1:2222. This is the same as -H before the task's name."
_JSON_HELP = "Print the result as JSON on standard output. Everything else goes to standard error."


def task(
    show: Callable[[Terminal, R], None],
    settings: Sequence[str],
    arguments: Mapping[str, str] | None = None,
    *,
    json_on_error: Mapping[str, object] | None = None,  # Keys that scripts always find.
) -> Callable[[Callable[[Request], R]], ClusterTask[R]]:
    """The function does the work. Its name is the task's, and its docstring is the help."""

    def decorate(work: Callable[[Request], R]) -> ClusterTask[R]:
        signature = Signature(work.__name__.replace("_", "-"), settings, arguments or {})
        TASK_NAMES.add(signature.name)
        return ClusterTask(signature, work, show, json_on_error or {})

    return decorate


class ClusterTask(Task[Any], Generic[R]):
    def __init__(
        self,
        signature: Signature,
        work: Callable[[Request], R],
        show: Callable[[Terminal, R], None],
        json_on_error: Mapping[str, object],
    ) -> None:
        begin: Any = _Bracket(self._begin, name=f"{signature.name}:begin", positional=[])
        finish: Any = _Bracket(self._finish, name=f"{signature.name}:finish", positional=[])
        super().__init__(self._collect, positional=[], pre=[begin], post=[finish])
        self.__name__, self.__doc__ = work.__name__, work.__doc__
        self._signature, self._work, self._show, self._json_on_error = signature, work, show, json_on_error
        self._from_invoke = self._json = False
        self._connections: list[fabric.Connection] = []
        self._prepared: AbstractContextManager[Request] | FabrollError | None = None

    def __deepcopy__(self, memo: object) -> ClusterTask[R]:
        """Collection.from_module copies tasks, and a copy would miss what the pre-task marks."""
        return self

    def __call__(self, target: Target = None, /, **options: Any) -> R:
        if self._from_invoke:
            return super().__call__(target, **options)  # type: ignore[no-any-return]
        with self._signature.prepare_from_python(target, options) as request:
            return self._work(request)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        """Invoke asks every task, whichever is to run. A broken package must stop only fabroll's."""
        try:
            settings = self._signature.flags(registry_for_flags())
        except UsageError as error:
            if any(word.rpartition(".")[2] == self._signature.name for word in sys.argv[1:]):
                self._refuse(error)
            return []
        texts = {name: it.help for name, it in settings.items()} | dict(BY_TASK.get(self._signature.name, {}))
        return [
            *(_flag(name, texts[name], is_switch=it.default is False) for name, it in settings.items()),
            *(_flag(name, help) for name, help in self._signature.arguments.items()),
            _flag("hosts", _HOSTS_HELP),
            _flag("json", _JSON_HELP, is_switch=True),
        ]

    def _begin(self, context: Context) -> None:
        gc.freeze()  # Python would otherwise spend 0.15 s at exit looking for garbage among the imports.
        try:
            _check_hosts(sys.argv[1:])
            _check_repeatable_flags(sys.argv[1:])
        except UsageError as error:  # Reported now, before Fabric makes connections of it.
            self._refuse(error)
        self._from_invoke, self._connections, self._prepared = True, [], None

    def _collect(self, context: Context, **flags: Any) -> None:
        if isinstance(context, fabric.Connection):
            self._connections.append(context)
        if self._prepared is None:
            options = {name: value for name, value in flags.items() if value not in (None, False, [])}
            self._json = options.pop("json", False)
            try:
                self._prepared = self._signature.prepare(context.config, self._connections, options)
            except FabrollError as error:
                self._prepared = error

    def _finish(self, context: Context) -> None:
        self._from_invoke = False
        if self._prepared is not None and (status := self._perform(self._prepared, json=self._json)):
            raise Exit(code=status)

    def _refuse(self, error: UsageError) -> None:
        raise Exit(code=self._perform(error, json="--json" in sys.argv))

    def _perform(self, prepared: AbstractContextManager[Request] | FabrollError, *, json: bool) -> int:
        """As a command: print, and give the exit status."""
        with Terminal(sys.stderr if json else sys.stdout) as terminal:
            result, error = self._attempt(terminal, prepared)
            if result is not None:
                self._show(terminal, result)
            elif error:
                terminal.findings(error.findings)
        if error and (result is None or not (json or sys.stdout.isatty())):
            Terminal(sys.stderr).error(str(error))
            if isinstance(result, RollResult) and (command := result.next_command):  # Last in a log too.
                Terminal(sys.stderr).command(wording.next_step(result), command)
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
                attended = replace(request, listeners=[terminal], recall=terminal.recall, ask=ask)
                return self._work(attended), None
        except FabrollError as error:
            return error.result, error
        except KeyboardInterrupt:
            return None, Interrupted("interrupted")

    def _document(self, result: Any, error: FabrollError | None) -> dict[str, object]:
        document: dict[str, object] = {}
        if error:
            document = {**self._json_on_error, "error": str(error), "findings": list(error.findings)}
        if result is not None:
            document |= result.to_json() if hasattr(result, "to_json") else msgspec.to_builtins(result)
        return document


def _flag(name: str, help: str, *, is_switch: bool = False) -> Argument:
    """Values stay text, since Invoke's conversions raise tracebacks. A short flag would shadow fab's own."""
    kind = bool if is_switch else list if name in _REPEATABLE else str
    default: object = None if kind is str else kind()
    return _Flag(
        name.replace("_", "-"), kind=kind, default=default, help=help, attr_name=name if "_" in name else None
    )


class _Flag(Argument):
    def __deepcopy__(self, memo: object) -> _Flag:
        """Invoke copies every task's flags. It replaces a value, and never changes one in place."""
        return copy.copy(self)


class _Bracket(Task[Callable[..., Any]]):
    """Equal to nothing, or Invoke would drop it as a duplicate when a task is run twice."""

    def __eq__(self, other: object) -> bool:
        return False

    __hash__ = object.__hash__


def _check_hosts(words: Sequence[str]) -> None:
    """An empty -H, as from an unset variable, looks like none, which with --inventory means every host."""
    lists = [after for word, after in zip(words, [*words[1:], ""], strict=False) if word == "-H"]
    lists += [word[2:].removeprefix("=") for word in words if word.startswith("-H") and word != "-H"]
    if len(lists) > 1:
        raise UsageError("-H is given twice, and only the last would count. Give it once, as in -H m1,m2")
    for typed in lists:
        if not typed.strip():
            raise UsageError("there are no hosts, because -H is empty")
        if not all(parse_hosts(host) for host in typed.split(",")):
            raise UsageError(f"-H {typed} has an empty host name in it")


def _check_repeatable_flags(words: Sequence[str]) -> None:
    """Invoke drops one that has no value."""
    flags = set(map(flag_for, _REPEATABLE))
    for word, after in zip(words, [*words[1:], ""], strict=False):
        if word.removesuffix("=") in flags and (word.endswith("=") or not after or after.startswith("-")):
            raise UsageError(f"{word} needs a value")


@contextmanager
def _stopping_safely(stop: StopSwitch, say: Callable[[str], None]) -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP stop a run at its next safe point. A second Ctrl-C stops it at once."""

    def on_signal(number: int, frame: object) -> None:
        insists = stop.pressed and number == signal.SIGINT  # A hang-up often arrives twice.
        first, stop.pressed = not stop.pressed, True
        if insists or (first and not stop.must_wait):
            raise KeyboardInterrupt
        if first:  # From a thread, since the signal may have come in the middle of a write.
            notice = "Stopping at the next safe point. Press Ctrl-C again to stop at once."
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
