"""A run's options as the journal keeps them, so that --resume needs nothing but the hosts."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from fabroll.inventory.addresses import with_port
from fabroll.inventory.roster import Login, Roster
from fabroll.inventory.selection import parse_hosts, resolve_settings
from fabroll.inventory.settings import SPECS, Settings, flag_for
from fabroll.model.errors import UsageError
from fabroll.roll.request import Request

_FOR_ONE_INVOCATION = {"stop_after", "until", "pause", "yes", "dry_run", "resume"}
_MAY_CHANGE = {"timeout", "drain_timeout", "while_drained_timeout", "allow"}
_MAY_HOLD_PASSWORDS = {"http_proxy", "https_proxy"}  # And no roll uses them.


def stored_options(request: Request, roster: Roster) -> dict[str, object]:
    flags = _plain(resolve_settings(request.flags, {}), request.flags)
    configured = resolve_settings({}, request.config)
    config = _plain(
        configured, [name for name in SPECS if getattr(configured, name) != getattr(Settings, name)]
    )
    if roster.settings.inventory:
        flags["inventory"] = str(Path(roster.settings.inventory).expanduser().absolute())
    flags["mode"] = roster.settings.mode  # Whatever the inventory says by then.
    return {"hosts": [host_string(login) for login in request.named], "flags": flags, "config": config}


def restored(request: Request, options: Mapping[str, Any]) -> tuple[Request, list[str]]:
    """The original request with what may change taken from this one, and the flags that are ignored."""
    given, flags = resolve_settings(request.flags, {}), dict(options["flags"])
    for name in (name for name, value in {**options["config"], **flags}.items() if value is None):
        if name not in request.flags:
            raise UsageError(f"the run was given a Python function as {name}; pass it again to resume")
        flags[name] = request.flags[name]
    flags |= {
        name: value for name, value in request.flags.items() if name in _FOR_ONE_INVOCATION | _MAY_CHANGE
    }
    if allowed := [*options["flags"].get("allow", ()), *given.allow]:
        flags["allow"] = allowed
    ignored = [
        flag_for(name)
        for name, value in _plain(given, request.flags).items()
        if name not in {*_MAY_CHANGE, "inventory"} and value != options["flags"].get(name)
    ]
    named_now = {login.address: login for login in request.named}
    named = [
        now if (now := named_now.get(login.address)) and now.port == login.port else login
        for login in parse_hosts(options["hosts"])
    ]
    config = {name: value for name, value in options["config"].items() if value is not None}
    return replace(request, named=named, flags=flags, config=config), ignored


def command_for(request: Request, roster: Roster, task: str, *flags: str) -> str:
    """A command line that reaches the same hosts in the same way."""
    words = [*request.program, task]
    if request.named:
        words += ["--hosts", ",".join(map(host_string, request.named))]
    if inventory := roster.settings.inventory:
        words += ["--inventory", str(Path(inventory).expanduser().absolute())]
    if "group" in request.flags and roster.settings.group:
        words += ["--group", roster.settings.group]
    return shlex.join([*words, *flags])


def host_string(login: Login) -> str:
    return (f"{login.user}@" if login.user else "") + with_port(login)


def _plain(settings: Settings, names: Iterable[str]) -> dict[str, object]:
    """As JSON has them. A function becomes None."""
    kept = (name for name in names if name not in _FOR_ONE_INVOCATION | _MAY_HOLD_PASSWORDS)
    values = {name: getattr(settings, name) for name in kept}
    plain = {name: None if callable(value) else value for name, value in values.items()}
    return dict(msgspec.json.decode(msgspec.json.encode(plain)))
