"""The roster of a run with an inventory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fabroll.inventory import layers, openshift, values
from fabroll.inventory.addresses import name_logins, parse_hosts
from fabroll.inventory.ansible import Inventory, first_set, readable
from fabroll.inventory.layers import Choice, Layer
from fabroll.inventory.logins import login_of
from fabroll.inventory.lookup import HostLookup
from fabroll.inventory.roster import Entry, Login, Roster
from fabroll.inventory.settings import SPECS
from fabroll.inventory.targets import divide
from fabroll.model.errors import UsageError

_RUN_SETTINGS = frozenset(name for name, spec in SPECS.items() if spec.scope == "run")


def roster(inventory: Inventory, named: Sequence[Login], flags: Layer, config: Layer) -> Roster:
    examples = inventory.examples()
    layers.check_variable_names(examples)
    if "fabroll_group" in examples and "group" not in flags:
        flags = flags | _group_setting(inventory)

    lookup = HostLookup(inventory)
    typed = _by_host((lookup.require(login), login) for login in named)
    division = divide(inventory, list(typed), (config | flags).get("group"), flags.get("limit"))
    own = {host: _layer(inventory, host, config, flags) for host in division.targets}
    run = _shared(own)
    settings = layers.settings_of(run)

    extra_peers, balancers = _place(lookup, parse_hosts(settings.peers), parse_hosts(settings.load_balancer))
    typed |= {host: login for host, login in (balancers | extra_peers).items() if host not in own}
    # What holds for the run holds for every host in it, whatever the variables of one that is no target.
    fixed = {name: run[name] for name in _RUN_SETTINGS & run.keys()} | flags

    def entry(host: str) -> Entry:
        if host not in inventory.hosts:
            return Entry(host, typed[host], settings, layers.origins_of(run))
        variables = inventory.variables(host)
        layer = own[host] if host in own else _layer(inventory, host, config, fixed, _RUN_SETTINGS)
        login, login_origins = login_of(host, variables, typed.get(host))
        found = Entry(host, login, layers.settings_of(layer), layers.origins_of(layer))
        batch_group = (
            _batch_group(inventory, host, run["batch_by"]) if host in own and "batch_by" in run else None
        )
        return replace(found, batch_group=batch_group, login_origins=login_origins)

    peers = [host for host in dict.fromkeys((*division.peers, *extra_peers)) if host not in own]
    return Roster(
        settings,
        targets=tuple(map(entry, division.targets)),
        peers=tuple(map(entry, peers)),
        balancers=tuple(map(entry, balancers or inventory.groups.get("lb", ()))),
        groups=inventory.groups,
        warnings=inventory.warnings + layers.miscased(examples) + openshift.warnings(examples),
        cluster_hostnames=openshift.cluster_hostnames(inventory),
        master_count=openshift.master_count(inventory, division.targets),
    )


def _layer(
    inventory: Inventory, host: str, weaker: Layer, stronger: Layer, unused: frozenset[str] = frozenset()
) -> Layer:
    return weaker | layers.from_variables(inventory.variables(host), unused.union(stronger)) | stronger


def _group_setting(inventory: Inventory) -> Layer:
    """It decides who the targets are, so it counts on whichever host it is set."""
    written = (first_set(inventory.variables(host), "fabroll_group") for host in inventory.hosts)
    choices = (layers.choose("group", readable(given)) for given in written if given)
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


def _shared(own: Mapping[str, Layer]) -> Layer:
    """What all targets have in common, which must include every setting of the run as a whole."""
    (first_host, first), *others = own.items()
    shared = dict(first)
    for host, layer in others:
        for name in sorted(first.keys() | layer.keys()):
            if layers.value_of(first, name) == layers.value_of(layer, name):
                continue
            if name in _RUN_SETTINGS:
                raise UsageError(
                    f"{name} must be the same for all targets, but {first_host} has it from "
                    f"{layers.origin_of(first, name)} and {host} from {layers.origin_of(layer, name)}"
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
