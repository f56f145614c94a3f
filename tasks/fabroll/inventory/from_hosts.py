"""The roster of a run without an inventory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fabroll.inventory import layers
from fabroll.inventory.addresses import name_logins, parse_hosts, with_port
from fabroll.inventory.layers import Layer
from fabroll.inventory.roster import Entry, Login, Roster
from fabroll.model.errors import UsageError


def roster(named: Sequence[Login], flags: Layer, config: Layer) -> Roster:
    if not named:
        raise UsageError("no hosts: name them with -H or --hosts, or give --inventory")
    layer = config | flags
    # A configured group merely awaits the runs that have an inventory; the others would be silently unmet.
    for needy in (flags.get("group"), layer.get("limit"), layer.get("batch_by")):
        if needy:
            raise UsageError(f"{needy.origin} needs --inventory")
    settings, origins = layers.settings_of(layer), layers.origins_of(layer)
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
