"""A roster as plain data for `show-inventory`, without secrets."""

import re
from datetime import datetime

from fabroll.inventory.given import HIDDEN, without_credentials
from fabroll.inventory.layers import may_hold_secret
from fabroll.inventory.roster import Entry, Login, Roster

# These ssh options take a command line or an environment, where a password can be anywhere.
_FREE_TEXT_OPTION = re.compile(r"(command|setenv)[=\s].*", re.IGNORECASE | re.DOTALL)


def describe_roster(roster: Roster) -> dict[str, object]:
    return {
        "groups": {group: list(hosts) for group, hosts in roster.groups.items()},
        "targets": [entry.name for entry in roster.targets],
        "peers": [entry.name for entry in roster.peers],
        "balancers": [entry.name for entry in roster.balancers],
        "warnings": list(roster.warnings),
        "hosts": {entry.name: _host(entry) for entry in roster.entries},
    }


def _host(entry: Entry) -> dict[str, object]:
    settings = {
        name: {
            "value": HIDDEN if may_hold_secret(name) else _plain(getattr(entry.settings, name)),
            "origin": origin,
        }
        for name, origin in sorted(entry.origins.items())
    }
    return {"login": _login(entry.login), "login_origins": dict(entry.login_origins), "settings": settings}


def _login(login: Login) -> dict[str, object]:
    return {
        "address": login.address,
        "user": login.user,
        "port": login.port,
        "key_file": login.key_file,
        "password": login.password and HIDDEN,
        "become": login.become,
        "become_password": login.become_password and HIDDEN,
        "ssh_arguments": [_plain(_FREE_TEXT_OPTION.sub(rf"\1={HIDDEN}", it)) for it in login.ssh_arguments],
        "local": login.local,
    }


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return without_credentials(value) if isinstance(value, str) else value
