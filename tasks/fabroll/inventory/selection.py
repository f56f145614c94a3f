"""From named hosts, flags, an inventory and configuration to the roster of a run."""

from collections.abc import Mapping, Sequence

from fabroll.inventory import from_hosts, from_inventory, layers
from fabroll.inventory.addresses import parse_hosts
from fabroll.inventory.ansible import load
from fabroll.inventory.description import describe_roster
from fabroll.inventory.roster import Login, Roster
from fabroll.inventory.settings import Settings, flag_for
from fabroll.inventory.targets import NoDefaultGroup
from fabroll.model.errors import UsageError

__all__ = ["describe", "parse_hosts", "resolve_settings", "select"]


def resolve_settings(flags: Mapping[str, object], config: Mapping[str, object]) -> Settings:
    """The settings of a task that needs no hosts."""
    return layers.settings_of(layers.from_config(config) | layers.from_flags(flags))


def select(named: Sequence[Login], flags: Mapping[str, object], config: Mapping[str, object]) -> Roster:
    """Who is restarted, who only counts, and with which settings. It connects to nothing."""
    flagged, configured = layers.from_flags(flags), layers.from_config(config)
    if "inventory" in flagged:
        roster = from_inventory.roster(load(flagged["inventory"].value), named, flagged, configured)
    else:
        roster = from_hosts.roster(named, flagged, configured)
    _cross_check(roster)
    return roster


def describe(
    flags: Mapping[str, object], config: Mapping[str, object], named: Sequence[Login] = ()
) -> dict[str, object]:
    """What `select` understands, as plain data without secrets."""
    try:
        return describe_roster(select(named, flags, config))
    except NoDefaultGroup as undecided:
        groups, warnings = undecided.inventory.groups, (*undecided.inventory.warnings, str(undecided))
        return describe_roster(Roster(Settings(), targets=(), groups=groups, warnings=warnings))


def _cross_check(roster: Roster) -> None:
    if roster.settings.only_if_needed and not roster.settings.reboots:
        raise UsageError(f"{roster.targets[0].origins['only_if_needed']} needs --mode system")
    for target in roster.targets:
        for given, missing in (("drain_command", "restore_command"), ("restore_command", "drain_command")):
            if given in target.origins and missing not in target.origins:
                raise UsageError(
                    f"{target.origins[given]} needs {flag_for(missing)} too, for {target.name}: "
                    "whatever takes a host out of service must be undone"
                )
