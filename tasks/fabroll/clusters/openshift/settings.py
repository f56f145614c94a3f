"""The settings that only OpenShift has, under the names that its inventories give them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from fabroll.extension import ROLLING_TASKS, Roster, Setting, UsageError, values

T = TypeVar("T")


def _in_files(
    name: str, parse: Callable[[object], T], help: str, *aliases: str, **options: Any
) -> Setting[T | None]:
    return Setting(name, parse, help, default=None, aliases=aliases, tasks=(), **options)


# fmt: off
API_PORT = Setting[int | None]("api_port", values.port,
    "The port of the OpenShift API (default: what the host says, or 8443).",
    default=None, aliases=("openshift_master_api_port",), tasks=(*ROLLING_TASKS, "wait-for-api", "pcs-move"))
API_USE_SSL = _in_files("api_use_ssl", values.boolean,
    "Whether the OpenShift API speaks HTTPS.", "openshift_master_api_use_ssl")
CLUSTER_METHOD = _in_files("cluster_method", values.one_of("native", "pacemaker"),
    "How the masters are made highly available.", "openshift_master_cluster_method")
CLUSTER_HOSTNAME = _in_files("cluster_hostname", values.text,
    "The name at which clients reach the cluster.", "openshift_master_cluster_hostname")
CLUSTER_VIP = _in_files("cluster_vip", values.text,
    "The virtual IP of a Pacemaker cluster of masters.", "openshift_master_cluster_vip", address="shared")
CLUSTER_PUBLIC_VIP = _in_files("cluster_public_vip", values.text,
    "Its public virtual IP.", "openshift_master_cluster_public_vip", address="shared")
CLUSTER_ID = _in_files("cluster_id", values.text,
    "The id of the OpenShift cluster.", "openshift_cluster_id")
DEPLOYMENT_TYPE = _in_files("deployment_type", values.text,
    "The OpenShift flavour, which decides the units' names.",
    "openshift_deployment_type", "deployment_type")
HOSTNAME = _in_files("hostname", values.text,
    "The master's name inside the cluster.", "openshift_hostname")
IP = _in_files("ip", values.text,
    "The master's address inside the cluster.", "openshift_ip", address="own")
PUBLIC_HOSTNAME = _in_files("public_hostname", values.text,
    "The master's public name.", "openshift_public_hostname")
PUBLIC_IP = _in_files("public_ip", values.text,
    "The master's public address.", "openshift_public_ip", address="own")
CONTAINERIZED = _in_files("containerized", values.boolean,
    "Whether the master runs in containers.", "containerized")
SYSTEM_CONTAINERS = _in_files("system_containers", values.boolean,
    "Whether it runs in system containers.",
    "openshift_use_master_system_container", "openshift_use_system_containers")
USE_CRIO = _in_files("use_crio", values.boolean,
    "Whether its static pods run under CRI-O rather than Docker.", "openshift_use_crio")
HTTP_PROXY = _in_files("http_proxy", values.text,
    "The cluster's HTTP proxy. It is reported, never used.", "openshift_http_proxy",
    on_resume="forgotten")
HTTPS_PROXY = _in_files("https_proxy", values.text,
    "The cluster's HTTPS proxy. It is reported, never used.", "openshift_https_proxy",
    on_resume="forgotten")
NO_PROXY = _in_files("no_proxy", values.names,
    "Names that bypass the proxy.", "openshift_no_proxy")
GENERATE_NO_PROXY_HOSTS = _in_files("generate_no_proxy_hosts", values.boolean,
    "Whether the cluster's own hosts bypass it too.", "openshift_generate_no_proxy_hosts")
# fmt: on

SETTINGS = tuple(it for it in list(globals().values()) if isinstance(it, Setting))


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
