"""The help of the `fabroll` command: examples first, and then the tasks or flags by purpose.

`fab` and `invoke` print their own, which has the same examples and texts.
"""

import inspect
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any

from invoke.parser.argument import Argument
from invoke.tasks import Task

from fabroll.cli.flag_texts import NOT_NEEDED
from fabroll.clusters.registry import Registry
from fabroll.inventory import values
from fabroll.inventory.settings import ALERTING, Setting, flag_for
from fabroll.model.sentences import ended

_INTRODUCTION = """\
Usage: fabroll [-H HOSTS] TASK [FLAGS]

fabroll restarts or reboots the hosts of a cluster one at a time, without taking the service down.

Examples:
  # See what a reboot of three hosts would do, and change nothing.
  fabroll -H m1,m2,m3 rolling-restart --mode reboot --dry-run

  # See a task's own examples and flags.
  fabroll --help rolling-restart"""

_TASKS = {
    "Restart or reboot hosts": "rolling-restart validate reboot restart-services",
    "Deal with a run that has stopped": "status abort unlock",
    "Take a host out for a repair": "take-out put-back",
    "Look back at earlier runs": "history report",
    "Look at hosts": "show-inventory facts wait-for-api probe-local-host",
    "Work with Pacemaker": "validate-pcs pcs-simulate pcs-move detect-active",
}
_FABRIC_FLAGS = {
    "-H HOSTS": "Name the hosts, as in m1,m2 or admin@m1:2222.",
    "-i FILE": "Log in with this SSH key. You can repeat the flag.",
    "-S FILE": "Read this SSH configuration instead of ~/.ssh/config.",
    "-t SECONDS": "Wait at most this long for a connection.",
    "-f FILE": "Read settings from the fabroll: section of this configuration file.",
    "--prompt-for-sudo-password": "Ask for the password that sudo needs on the hosts.",
    "--prompt-for-login-password": "Ask for the SSH password.",
    "--prompt-for-passphrase": "Ask for the passphrase of the SSH key.",
    "--print-completion-script SHELL": "Print the tab-completion script for bash, zsh or fish.",
    "--debug": "Log each command, and how long it takes.",
    "--version": "Show fabroll's version.",
}
FLAGS = {
    "Choose the hosts": "hosts inventory group limit peers load_balancer",
    "Control the task": "mode only_if_needed dry_run yes ticket allow timeout",
    "Describe your service": "units health_url health_port health_command ca_file stable_for ignore",
    "Say how drains and leaders work": (
        "drain_timeout drain_command restore_command leader_command restore_placement"
    ),
    "Patch the hosts": "while_drained prepare while_drained_timeout",
    "Run your own commands": "before_host after_host",
    "Set the pace": "batch batch_by parallel between pause stop_after until",
    "Continue a run that has stopped": "resume skip take_over",
    "Silence alerts and send notifications": " ".join(ALERTING),
}
_LAST_FLAGS = {"Get the result": "report json"}

# What to call a flag's value: by its parser, or else by the last word of the flag's name.
_VALUE_BY_PARSER: Mapping[Callable[[object], object], str] = {
    values.duration: "TIME", values.time_limit: "TIME", values.moment: "TIME",
    values.url: "URL", values.webhook_url: "URL", values.alertmanager_url: "URL",
    values.hook: "COMMAND", values.port: "PORT", values.count: "N", values.share: "N",
}  # fmt: skip
_VALUE_BY_WORD = {
    "inventory": "PATH", "limit": "PATTERN", "peers": "HOSTS", "allow": "CODE", "ticket": "TEXT",
    "balancer": "HOST", "skip": "HOST", "forget": "HOST", "to": "NODE", "report": "FILE", "last": "N",
    "by": "VARIABLE", "ignore": "NAME", "socket": "PATH",
}  # fmt: skip
_TEXT_COLUMN = 28
_WIDEST = 100


def general_help(tasks: Mapping[str, Task[Any]]) -> str:
    def summary(name: str) -> str:
        return _description(tasks[name]).partition("\n")[0]

    sections = {title: {name: summary(name) for name in names.split()} for title, names in _TASKS.items()}
    return _page(_INTRODUCTION, {**sections, "Flags that go before the task's name": _FABRIC_FLAGS})


def task_help(name: str, task: Task[Any]) -> str:
    registry = Registry.with_types()
    known = registry.reader.known
    arguments = {str(argument.name): argument for argument in task.get_arguments()}
    unlisted = {it: flag for it, flag in arguments.items() if flag.help != NOT_NEEDED}
    not_needed = ", ".join(flag_for(it) for it in arguments if it not in unlisted)

    def section(names: Iterable[str]) -> dict[str, str]:
        flags = {it: unlisted.pop(it) for it in names if it in unlisted}
        return {_spelling(it, flag, known.get(it)): flag.help or "" for it, flag in flags.items()}

    usual = {title: section(names.split()) for title, names in FLAGS.items()}
    of_types = {
        f"For {kind.title or kind.__name__}": section(it.name for it in kind.own_settings)
        for kind in registry.types
    }
    last = {title: section(names.split()) for title, names in _LAST_FLAGS.items()}
    introduction = f"Usage: fabroll [-H HOSTS] {name} [FLAGS]\n\n{_description(task)}"
    sections = {f"Flags of {name}": section(list(unlisted)), **usual, **of_types, **last}
    ending = f"You do not need these flags of a roll here, but {name} accepts them: {not_needed}."
    return _page(introduction, sections, ending if not_needed else "")


def not_understood(word: str, typed: Iterable[str], tasks: Mapping[str, Task[Any]]) -> str:
    """For a word of the command line that is neither a task nor one of its flags."""
    name = next((it for it in takewhile(word.__ne__, typed) if it in tasks), None)
    if name is None and word.startswith("-"):
        return f"{word} has to come after the name of the task. `fabroll --help` lists the tasks."
    if name is None or not word.startswith("-"):
        problem = f"fabroll has no task named {word}{values.suggest(word, tasks, likeness=0.6)}"
        return f"{ended(problem)} `fabroll --help` lists the tasks."
    flags = [flag_for(str(argument.name)) for argument in tasks[name].get_arguments()]
    nearest = ". Did you mean --mode reboot?" if word == "--reboot" and "--mode" in flags else ""
    problem = f"{name} has no flag {word}{nearest or values.suggest(word, flags, likeness=0.6)}"
    return f"{ended(problem)} `fabroll --help {name}` lists its flags."


def _description(task: Task[Any]) -> str:
    return inspect.cleandoc(task.__doc__ or "")


def _spelling(name: str, flag: Argument, setting: Setting[Any] | None) -> str:
    by_parser = _VALUE_BY_PARSER.get(setting.parse) if setting else None
    last_word = name.rpartition("_")[2]
    value = by_parser or _VALUE_BY_WORD.get(last_word, last_word.upper())
    return f"{flag_for(name)} {value}" if flag.takes_value else flag_for(name)


def _page(introduction: str, sections: Mapping[str, Mapping[str, str]], ending: str = "") -> str:
    width = max(min(shutil.get_terminal_size().columns, _WIDEST) - 1, 2 * _TEXT_COLUMN)
    # Examples stay as they are, so that they can be pasted.
    parts = [it if "  # " in it else _filled(it, width) for it in introduction.split("\n\n")]
    parts += ("\n".join((f"{title}:", *_rows(rows, width))) for title, rows in sections.items() if rows)
    return "\n\n".join([*parts, _filled(ending, width)]).rstrip() + "\n"


def _rows(rows: Mapping[str, str], width: int) -> Iterator[str]:
    indent = " " * _TEXT_COLUMN
    for name, text in rows.items():
        lead = f"  {name}  ".ljust(_TEXT_COLUMN)
        if len(lead) > _TEXT_COLUMN:
            yield lead.rstrip()
            lead = indent
        yield _filled(text, width, initial_indent=lead, subsequent_indent=indent)


def _filled(text: str, width: int, **indents: Any) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False, **indents)
