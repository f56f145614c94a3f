"""From named hosts, flags and configuration to the roster of a run."""

from collections.abc import Mapping, Sequence

from fabroll.inventory import layers
from fabroll.inventory.addresses import name_logins, parse_hosts
from fabroll.inventory.layers import Layer
from fabroll.inventory.roster import Entry, Login, Roster
from fabroll.inventory.settings import Settings
from fabroll.model.errors import UsageError

__all__ = ["parse_hosts", "resolve_settings", "select"]


def resolve_settings(flags: Mapping[str, object], config: Mapping[str, object]) -> Settings:
    """The settings of a task that needs no hosts."""
    return layers.settings_of(layers.from_config(config) | layers.from_flags(flags))


def select(named: Sequence[Login], flags: Mapping[str, object], config: Mapping[str, object]) -> Roster:
    """Who is restarted, who only counts, and with which settings. It connects to nothing."""
    layer = layers.from_config(config) | layers.from_flags(flags)
    roster = _without_inventory(named, layer)
    _cross_check(roster)
    return roster


def _without_inventory(named: Sequence[Login], layer: Layer) -> Roster:
    if not named:
        raise UsageError("no hosts: name them with -H or --hosts, or give --inventory")
    for name in ("limit", "batch_by"):
        if name in layer:
            raise UsageError(f"{layer[name].origin} needs --inventory")
    settings, origins = layers.settings_of(layer), layers.origins_of(layer)
    targets = name_logins(named)
    peers, balancers = parse_hosts(settings.peers), parse_hosts(settings.load_balancer)
    others = name_logins(
        (login for login in (*peers, *balancers) if not _find(login, targets)), list(targets.values())
    )
    everyone = {name: Entry(name, login, settings, origins) for name, login in (others | targets).items()}

    def names(logins: list[Login]) -> list[str]:
        return list(dict.fromkeys(filter(None, (_find(it, targets) or _find(it, others) for it in logins))))

    return Roster(
        settings,
        targets=tuple(everyone[name] for name in targets),
        peers=tuple(everyone[name] for name in names(peers) if name not in targets),
        balancers=tuple(everyone[name] for name in names(balancers)),
    )


def _find(wanted: Login, among: Mapping[str, Login]) -> str | None:
    for name, login in among.items():
        if login.address == wanted.address and (login.port or 22) == (wanted.port or 22):
            return name
    return wanted.address if wanted.port is None and wanted.address in among else None


def _cross_check(roster: Roster) -> None:
    if roster.settings.only_if_needed and not roster.settings.reboots:
        raise UsageError(f"{roster.targets[0].origins['only_if_needed']} needs --mode system")
    for target in roster.targets:
        for given, missing in (("drain_command", "restore_command"), ("restore_command", "drain_command")):
            if given in target.origins and missing not in target.origins:
                raise UsageError(
                    f"{target.origins[given]} needs {layers.flag_for(missing)} too, for {target.name}: "
                    "whatever takes a host out of service must be undone"
                )
