"""What a flag means under a task for which its usual help, which is about a roll, would mislead."""

from collections.abc import Mapping

NOT_NEEDED = "This task accepts the flag, but does not need it."


def _not_needed(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, NOT_NEEDED)


_BALANCER = {
    "load_balancer": "Name the host whose HAProxy sends clients to these hosts, as you would for a roll. "
    "You can repeat the flag. The default is the inventory's lb group."
}
_LOOKING = {
    **_BALANCER,
    **_not_needed("no_steering", "patroni_max_lag", "patroni_max_transaction", "redis_max_lag"),
    **_not_needed("galera_max_queue", "galera_transfer_timeout"),
    "timeout": "Give up sooner on a host that does not answer. Each question gets between 5s and 30s.",
}
_UNITS = {"units": "Name the systemd units that have to run on a healthy host, as in nginx,app."}
_YES = {"yes": "Do not ask before starting. Without a terminal, fabroll does not ask anyway."}
_ENDING = {
    **_BALANCER,
    **_UNITS,
    **_not_needed("ticket", "before_host", "blocking_alerts"),
    **_not_needed("no_steering", "patroni_max_transaction"),
    "dry_run": "Say what would be put back, but change nothing.",
    "drain_command": "On another machine, give the command that took the host out, and --restore-command.",
    "drain_timeout": "Wait at most this long for open connections before a virtual IP moves back.",
    "leader_command": "On another machine, give the run's command for finding the leader, if it had one.",
    "alertmanager": "Name the run's Alertmanager by its URL, so that fabroll can end the run's silences.",
}

BY_TASK: Mapping[str, Mapping[str, str]] = {
    "reboot": _UNITS | _not_needed("no_steering"),
    "restart-services": _YES | _not_needed("no_steering"),
    "validate": _not_needed("dry_run", "yes"),
    "take-out": {
        **_UNITS,
        **_YES,
        **_not_needed("no_steering"),
        "timeout": "Wait at most this long for any one thing, such as a failover. The default is 10m.",
        "after_host": "Have a later put-back on this machine run this command here, once the host is back "
        "in service. FABROLL_HOST holds the host's name.",
    },
    "put-back": _ENDING | _not_needed("yes"),
    "abort": {
        **_ENDING,
        **_YES,
        "timeout": "Wait at most this long for any one thing, such as a host that is still booting. The "
        "default is 1m, or the run's own timeout if that is shorter.",
    },
    "status": {
        **_LOOKING,
        **_UNITS,
        "allow": "Count the error with this code as a warning. Write CODE:HOST for one host only. You can "
        "repeat the flag.",
    },
    "unlock": _LOOKING | _not_needed("yes") | {"dry_run": "Say what would be removed, but change nothing."},
    "show-inventory": {
        **_LOOKING,
        **_not_needed("timeout"),
        "mode": "Show the settings for this mode, `services` or `reboot`.",
    },
    "probe-local-host": _LOOKING | {"mode": "With `reboot`, also show the warning that a roll would give."},
    "wait-for-api": {"timeout": "Wait at most this long for each host. The default is 10m."},
    "pcs-move": {
        **_YES,
        **_not_needed("stable_for"),
        "timeout": "Wait at most this long for each step of the move. The default is 10m.",
    },
    **dict.fromkeys(("facts", "validate-pcs", "pcs-simulate", "detect-active"), _LOOKING),
}
