"""From named hosts, flags, an inventory and configuration to the roster of a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fabroll.inventory import values
from fabroll.inventory.ansible import Inventory, first_set, load, readable
from fabroll.inventory.layers import Choice, Layer, SettingsReader, origins_of
from fabroll.inventory.logins import login_of
from fabroll.inventory.roster import Entry, Login, Roster, name_logins, parse_hosts, with_port
from fabroll.inventory.settings import flag_for
from fabroll.inventory.targets import HostLookup, divide, masters
from fabroll.inventory.values import Given
from fabroll.model.errors import UsageError


def select(
    reader: SettingsReader, named: Sequence[Login], flags: Mapping[str, object], config: Mapping[str, object]
) -> Roster:
    """Who is restarted, who only counts, and with which settings. It connects to nothing."""
    flagged, configured = reader.from_flags(flags), reader.from_config(config)
    if "inventory" in flagged:
        roster = _with_inventory(reader, load(flagged["inventory"].value), named, flagged, configured)
    else:
        roster = _without_inventory(reader, named, flagged, configured)
    _cross_check(roster)
    return roster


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


def _without_inventory(reader: SettingsReader, named: Sequence[Login], flags: Layer, config: Layer) -> Roster:
    if not named:
        raise UsageError("no hosts: name them with -H or --hosts, or give --inventory")
    layer = config | flags
    # A configured group merely awaits the runs that have an inventory; the others would be silently unmet.
    for needy in (flags.get("group"), layer.get("limit"), layer.get("batch_by")):
        if needy:
            raise UsageError(f"{needy.origin} needs --inventory")
    settings, origins = reader.settings_of(layer), origins_of(layer)
    targets = name_logins(named)
    peers, balancers = parse_hosts(settings.peers), parse_hosts(settings.load_balancer)
    others = name_logins(
        (login for login in (*peers, *balancers) if not _find(login, targets)), list(targets.values())
    )
    everyone = {name: Entry(name, login, settings, origins) for name, login in (others | targets).items()}

    def names(logins: list[Login]) -> list[str]:
        found = (_find(login, targets) or _find(login, others) for login in logins)
        return list(dict.fromkeys(filter(None, found)))

    return Roster(
        settings,
        targets=tuple(everyone[name] for name in targets),
        peers=tuple(everyone[name] for name in names(peers) if name not in targets),
        balancers=tuple(everyone[name] for name in names(balancers)),
    )


def _find(wanted: Login, among: Mapping[str, Login]) -> str | None:
    """No port stands for 22, or for the port of the only host at that address."""
    for name in (with_port(wanted), with_port(replace(wanted, port=wanted.port or 22)), wanted.address):
        if name in among and wanted.port in (None, among[name].port or 22):
            return name
    return None


def _with_inventory(
    reader: SettingsReader, inventory: Inventory, named: Sequence[Login], flags: Layer, config: Layer
) -> Roster:
    examples = inventory.examples()
    miscased = reader.check_variable_names(examples)
    if "fabroll_group" in examples and "group" not in flags:
        flags = flags | _group_setting(reader, inventory)

    def layer_of(host: str, stronger: Layer, unused: Iterable[str] = ()) -> Layer:
        return config | reader.from_variables(inventory.variables(host), {*unused, *stronger}) | stronger

    lookup = HostLookup(inventory)
    typed = _by_host((lookup.require(login), login) for login in named)
    division = divide(inventory, list(typed), (config | flags).get("group"), flags.get("limit"))
    own = {host: layer_of(host, flags) for host in division.targets}
    run = _shared(reader, own)
    settings = reader.settings_of(run)

    extra_peers, balancers = _place(lookup, parse_hosts(settings.peers), parse_hosts(settings.load_balancer))
    typed |= {host: login for host, login in (balancers | extra_peers).items() if host not in own}
    # What holds for the run holds for every host in it, whatever the variables of one that is no target.
    run_settings = {name for name, setting in reader.known.items() if setting.scope == "run"}
    fixed = {name: run[name] for name in run_settings & run.keys()} | flags

    def entry(host: str) -> Entry:
        if host not in inventory.hosts:
            return Entry(host, typed[host], settings, origins_of(run))
        layer = own[host] if host in own else layer_of(host, fixed, run_settings)
        login, login_origins = login_of(host, inventory.variables(host), typed.get(host))
        is_batched = host in own and "batch_by" in run
        batch_group = _batch_group(inventory, host, run["batch_by"]) if is_batched else None
        return Entry(host, login, reader.settings_of(layer), origins_of(layer), batch_group, login_origins)

    def variable(host: str, name: str) -> Given | None:
        given = first_set(inventory.variables(host), name) if host in inventory.hosts else None
        return given and readable(given)

    peers = [host for host in dict.fromkeys((*division.peers, *extra_peers)) if host not in own]
    return Roster(
        settings,
        targets=tuple(map(entry, division.targets)),
        peers=tuple(map(entry, peers)),
        balancers=tuple(map(entry, balancers or inventory.groups.get("lb", ()))),
        groups=inventory.groups,
        warnings=inventory.warnings + miscased,
        masters=tuple(masters(inventory)),
        variable=variable,
        in_inventory=lambda login: entry(host) if (host := lookup.find(login)) else None,
    )


def _group_setting(reader: SettingsReader, inventory: Inventory) -> Layer:
    """It decides who the targets are, so it counts on whichever host it is set."""
    written = (first_set(inventory.variables(host), "fabroll_group") for host in inventory.hosts)
    choices = (reader.choose("group", readable(given)) for given in written if given)
    distinct = list({choice.value: choice for choice in choices}.values())
    if len(distinct) > 1:
        raise UsageError(f"{distinct[0].origin} and {distinct[1].origin} disagree; choose with --group")
    return {"group": distinct[0]} if distinct else {}


def _by_host(found: Iterable[tuple[str, Login]]) -> dict[str, Login]:
    typed: dict[str, Login] = {}
    for host, login in found:
        first = typed.setdefault(host, login)
        if (first.user, first.port) != (login.user, login.port):
            raise UsageError(f"{host} is named twice, with different logins; name each host once")
    return typed


def _shared(reader: SettingsReader, own: Mapping[str, Layer]) -> Layer:
    """What all targets have in common, which must include every setting of the run as a whole."""
    (first_host, first), *others = own.items()
    shared = dict(first)
    for host, layer in others:
        for name in sorted(first.keys() | layer.keys()):
            one, other = reader.choice_in(first, name), reader.choice_in(layer, name)
            if one.value == other.value:
                continue
            if reader.known[name].scope == "run":
                raise UsageError(
                    f"{name} must be the same for all targets, but {first_host} has it from "
                    f"{one.origin} and {host} from {other.origin}"
                )
            shared.pop(name, None)
    return shared


def _place(lookup: HostLookup, *lists: list[Login]) -> list[dict[str, Login]]:
    """Each list by name: the inventory's name for a host that it has, and otherwise the one typed."""
    known = {login: lookup.find(login) for logins in lists for login in logins}
    outsiders = name_logins(login for login, host in known.items() if not host)
    names = {login: name for name, login in outsiders.items()}
    return [{known[login] or names[login]: login for login in logins} for logins in lists]


def _batch_group(inventory: Inventory, host: str, batch_by: Choice) -> str:
    if not (given := first_set(inventory.variables(host), batch_by.value)):
        raise UsageError(f"{host} has no variable {batch_by.value}, which {batch_by.origin} needs")
    return readable(given).parsed("batch group", values.text)
