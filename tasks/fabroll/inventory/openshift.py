"""What an OpenShift inventory says about the cluster as a whole."""

from collections.abc import Sequence

from fabroll.inventory import values
from fabroll.inventory.ansible import Inventory, Variables, first_set, if_plain, readable
from fabroll.inventory.targets import masters


def cluster_hostnames(inventory: Inventory) -> tuple[str, ...]:
    hosts = (host for group in ("nodes", "masters", "etcd") for host in inventory.groups.get(group, ()))
    names = (
        if_plain(first_set(inventory.variables(host), "openshift_hostname"), values.text) or host
        for host in hosts
    )
    return tuple(dict.fromkeys(names))


def master_count(inventory: Inventory, targets: Sequence[str]) -> int | None:
    """The larger claim wins, because to take one of several masters for a single one permits an outage."""
    claims = [len(masters(inventory))]
    for host in targets:
        if given := first_set(inventory.variables(host), "openshift_master_ha"):
            claims.append(2 if readable(given).parsed("value", values.boolean) else 1)
    return max(claims) or None


def warnings(variables: Variables) -> tuple[str, ...]:
    if given := variables.get("openshift_master_rolling_restart_mode"):
        return (f"{given.origin} has no effect; the variable is openshift_rolling_restart_mode",)
    return ()
