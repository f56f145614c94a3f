"""The settings that only OpenShift has, under the names that its inventories give them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from fabroll.extension import ROLLING_TASKS, Roster, Setting, UsageError, values

T = TypeVar("T")


def _variable(name: str, parse: Callable[[object], T], *aliases: str, **options: Any) -> Setting[T | None]:
    """Unset, it is left to what the host says. It is no flag unless it is given `tasks`."""
    return Setting(name, parse, default=None, aliases=aliases, **{"tasks": (), **options})


# fmt: off
API_PORT = _variable("api_port", values.port, "openshift_master_api_port",
    help="The port of the OpenShift API (default: what the host says, or 8443).",
    tasks=(*ROLLING_TASKS, "wait-for-api", "pcs-move"))
API_USE_SSL = _variable("api_use_ssl", values.boolean, "openshift_master_api_use_ssl",
    help="Whether the OpenShift API speaks HTTPS.")

CLUSTER_METHOD = _variable("cluster_method", values.one_of("native", "pacemaker"),
    "openshift_master_cluster_method", help="How the masters are made highly available.")
CLUSTER_HOSTNAME = _variable("cluster_hostname", values.text, "openshift_master_cluster_hostname",
    help="The name at which clients reach the cluster.")
CLUSTER_VIP = _variable("cluster_vip", values.text, "openshift_master_cluster_vip",
    help="The virtual IP of a Pacemaker cluster of masters.", address="shared")
CLUSTER_PUBLIC_VIP = _variable("cluster_public_vip", values.text, "openshift_master_cluster_public_vip",
    help="Its public virtual IP.", address="shared")
CLUSTER_ID = _variable("cluster_id", values.text, "openshift_cluster_id",
    help="The id of the OpenShift cluster.")
DEPLOYMENT_TYPE = _variable("deployment_type", values.text, "openshift_deployment_type", "deployment_type",
    help="The OpenShift flavour, which decides the units' names.")

HOSTNAME = _variable("hostname", values.text, "openshift_hostname",
    help="The master's name inside the cluster.")
IP = _variable("ip", values.text, "openshift_ip",
    help="The master's address inside the cluster.", address="own")
PUBLIC_HOSTNAME = _variable("public_hostname", values.text, "openshift_public_hostname",
    help="The master's public name.")
PUBLIC_IP = _variable("public_ip", values.text, "openshift_public_ip",
    help="The master's public address.", address="own")

CONTAINERIZED = _variable("containerized", values.boolean, "containerized",
    help="Whether the master runs in containers.")
SYSTEM_CONTAINERS = _variable("system_containers", values.boolean, "openshift_use_master_system_container",
    "openshift_use_system_containers", help="Whether it runs in system containers.")
USE_CRIO = _variable("use_crio", values.boolean, "openshift_use_crio",
    help="Whether its static pods run under CRI-O rather than Docker.")

HTTP_PROXY = _variable("http_proxy", values.text, "openshift_http_proxy",
    help="The cluster's HTTP proxy. It is reported, never used.", on_resume="forgotten")
HTTPS_PROXY = _variable("https_proxy", values.text, "openshift_https_proxy",
    help="The cluster's HTTPS proxy. It is reported, never used.", on_resume="forgotten")
NO_PROXY = _variable("no_proxy", values.names, "openshift_no_proxy",
    help="Names that bypass the proxy.")
GENERATE_NO_PROXY = _variable("generate_no_proxy_hosts", values.boolean, "openshift_generate_no_proxy_hosts",
    help="Whether the cluster's own hosts bypass it too.")

SETTINGS = (
    API_PORT, API_USE_SSL,
    CLUSTER_METHOD, CLUSTER_HOSTNAME, CLUSTER_VIP, CLUSTER_PUBLIC_VIP, CLUSTER_ID, DEPLOYMENT_TYPE,
    HOSTNAME, IP, PUBLIC_HOSTNAME, PUBLIC_IP,
    CONTAINERIZED, SYSTEM_CONTAINERS, USE_CRIO,
    HTTP_PROXY, HTTPS_PROXY, NO_PROXY, GENERATE_NO_PROXY,
)
# fmt: on


def cluster_hostnames(roster: Roster) -> tuple[str, ...]:
    """Of the inventory's nodes, masters and etcd hosts, for no_proxy."""

    def hostname(host: str) -> str:
        with suppress(UsageError):
            if given := roster.variable(host, "openshift_hostname"):
                return given.parsed("hostname", values.text)
        return host

    hosts = (host for group in ("nodes", "masters", "etcd") for host in roster.groups.get(group, ()))
    return tuple(dict.fromkeys(map(hostname, hosts)))


def master_count(roster: Roster) -> int | None:
    """The larger claim wins, because to take one of several masters for a single one permits an outage."""
    claims = [len(roster.masters)]
    for entry in roster.targets:
        if given := roster.variable(entry.name, "openshift_master_ha"):
            claims.append(2 if given.parsed("value", values.boolean) else 1)
    return max(claims) or None


def check_variables(roster: Roster) -> Iterator[str]:
    master_count(roster)  # So that a bad value is refused before any host is asked.
    with suppress(UsageError):
        if given := roster.variable(roster.targets[0].name, "openshift_master_rolling_restart_mode"):
            yield f"{given.origin} has no effect; the variable is openshift_rolling_restart_mode"
