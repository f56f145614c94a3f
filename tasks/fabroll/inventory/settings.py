"""Every setting, once: its type, default, help text and the inventory variables that carry it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, TypeVar

from fabroll.inventory import values
from fabroll.inventory.values import Hook

T = TypeVar("T")

# Where a setting may be given. "flag": for one invocation only, never in a file.
# "run": in files too, with one value for all targets. "host": in files too, and it may differ by host.
Scope = Literal["flag", "run", "host"]


@dataclass(frozen=True)
class Spec:
    parse: Callable[[object], object]
    scope: Scope
    help: str
    aliases: tuple[str, ...]  # Inventory variables besides fabroll_<name>, the strongest first.


def _setting(default: T, parse: Callable[[object], Any], scope: Scope, help: str, *aliases: str) -> T:
    return field(default=default, metadata={"spec": Spec(parse, scope, help, aliases)})


@dataclass(frozen=True)
class Settings:
    """None means "not set": what the hosts reveal decides, and then a default."""

    # fmt: off
    inventory: str | None = _setting(None, values.text, "flag",
        "An Ansible inventory. With hosts named too, only those are restarted and the rest count as peers.")
    group: str | None = _setting(None, values.text, "run",
        "The inventory group to restart (default: masters or kube_control_plane).")
    limit: str | None = _setting(None, values.text, "flag",
        "Restart only the targets that match this Ansible pattern; the rest count as peers.")
    peers: tuple[str, ...] = _setting((), values.some_names, "run",
        "Other members of the cluster, as a,b. They are checked but never restarted.")
    load_balancer: tuple[str, ...] = _setting((), values.some_names, "run",
        "Takes a HOST whose HAProxy is in front of the targets (default: the lb group). Repeatable.")
    haproxy_socket: str | None = _setting(None, values.text, "host",
        "The path of HAProxy's admin socket (default: the one that its configuration names).")

    mode: str = _setting("services", values.one_of("services", "system"), "run",
        "What to restart: services (the default), or system to reboot.", "openshift_rolling_restart_mode")
    units: tuple[str, ...] = _setting((), values.units, "host",
        "The systemd units that services mode restarts, as a,b, in that order.")
    resource: str | None = _setting(None, values.text, "run",
        "The Pacemaker resource to act on (default: master).")
    only_if_needed: bool = _setting(False, values.boolean, "run",
        "In system mode, skip a host that its package manager says needs no reboot.")

    health_url: str | None = _setting(None, values.url, "host",
        "The host is ready when this URL, asked from the host, answers 2xx. {host} stands for its name.")
    health_port: int | None = _setting(None, values.port, "host",
        "The host is ready when it accepts connections on this port.")
    health_command: Hook | None = _setting(None, values.hook, "host",
        "The host is ready when this command succeeds on it.")
    ca_file: str | None = _setting(None, values.text, "host",
        "The CA file, on the host, to check the certificate of the API or the health URL against.")
    stable_for: float = _setting(0.0, values.duration, "host",
        "How long a restarted host must stay ready, such as 30s, before it is put back in service.")
    leader_command: Hook | None = _setting(None, values.hook, "host",
        "A command that succeeds on the leader and fails on the others. Leaders go last.")
    drain_command: Hook | None = _setting(None, values.hook, "host",
        "A command, run on the host, that takes it out of service. It must be safe to repeat.")
    restore_command: Hook | None = _setting(None, values.hook, "host",
        "A command, run on the host, that puts it back in service. It must be safe to repeat.")
    while_drained: Hook | None = _setting(None, values.hook, "host",
        "A command to run as root on each host after the drain and before the restart, such as an upgrade.")
    before_host: Hook | None = _setting(None, values.hook, "run",
        "A command to run on this machine before each host, with its name in FABROLL_HOST.")
    after_host: Hook | None = _setting(None, values.hook, "run",
        "A command to run on this machine once each host is back in service, with its name in FABROLL_HOST.")

    timeout: float = _setting(600.0, values.time_limit, "host",
        "The longest wait for any one thing, such as a boot or readiness (default: 10m).")
    drain_timeout: float = _setting(30.0, values.duration, "host",
        "How long a load balancer's open connections get to finish (default: 30s).")
    while_drained_timeout: float = _setting(3600.0, values.time_limit, "host",
        "How long the --while-drained command may run (default: 1h).")

    batch: str = _setting("1", values.share, "run",
        "How many hosts go down together, as a number or a percentage (default: 1).")
    batch_by: str | None = _setting(None, values.text, "run",
        "An inventory variable, such as rack. The hosts of a batch all have the same value of it.")
    stop_after: int | None = _setting(None, values.count, "flag",
        "Pause after this many hosts; --resume continues.")
    pause: bool = _setting(False, values.boolean, "flag",
        "Ask before each host; answering no pauses the run.")
    until: datetime | None = _setting(None, values.moment, "flag",
        "Start no host after this time (04:00) or duration (45m); --resume continues.")
    allow: tuple[str, ...] = _setting((), values.some_names, "run",
        "Takes the CODE of a finding to go ahead despite, or CODE:HOST for one host. Repeatable.")
    dry_run: bool = _setting(False, values.boolean, "flag",
        "Make every check and show the plan, but change nothing.")
    resume: bool = _setting(False, values.boolean, "flag",
        "Continue this cluster's unfinished run, with the settings that it had.")
    yes: bool = _setting(False, values.boolean, "flag",
        "Do not ask. Without a terminal, only a reboot of this very machine needs it.")

    api_port: int | None = _setting(None, values.port, "host",
        "The port of the OpenShift API (default: what the host says, or 8443).", "openshift_master_api_port")
    api_use_ssl: bool | None = _setting(None, values.boolean, "host",
        "Whether the OpenShift API speaks HTTPS.", "openshift_master_api_use_ssl")
    cluster_method: str | None = _setting(None, values.one_of("native", "pacemaker"), "host",
        "How the masters are made highly available.", "openshift_master_cluster_method")
    cluster_hostname: str | None = _setting(None, values.text, "host",
        "The name at which clients reach the cluster.", "openshift_master_cluster_hostname")
    cluster_vip: str | None = _setting(None, values.text, "host",
        "The virtual IP of a Pacemaker cluster of masters.", "openshift_master_cluster_vip")
    cluster_public_vip: str | None = _setting(None, values.text, "host",
        "Its public virtual IP.", "openshift_master_cluster_public_vip")
    cluster_id: str | None = _setting(None, values.text, "host",
        "The id of the OpenShift cluster.", "openshift_cluster_id")
    deployment_type: str | None = _setting(None, values.text, "host",
        "The OpenShift flavour, which decides the units' names.",
        "openshift_deployment_type", "deployment_type")
    hostname: str | None = _setting(None, values.text, "host",
        "The master's name inside the cluster.", "openshift_hostname")
    ip: str | None = _setting(None, values.text, "host",
        "The master's address inside the cluster.", "openshift_ip")
    public_hostname: str | None = _setting(None, values.text, "host",
        "The master's public name.", "openshift_public_hostname")
    public_ip: str | None = _setting(None, values.text, "host",
        "The master's public address.", "openshift_public_ip")
    containerized: bool | None = _setting(None, values.boolean, "host",
        "Whether the master runs in containers.", "containerized")
    system_containers: bool | None = _setting(None, values.boolean, "host",
        "Whether it runs in system containers.",
        "openshift_use_master_system_container", "openshift_use_system_containers")
    use_crio: bool | None = _setting(None, values.boolean, "host",
        "Whether its static pods run under CRI-O rather than Docker.", "openshift_use_crio")
    http_proxy: str | None = _setting(None, values.text, "host",
        "The cluster's HTTP proxy. It is reported, never used.", "openshift_http_proxy")
    https_proxy: str | None = _setting(None, values.text, "host",
        "The cluster's HTTPS proxy. It is reported, never used.", "openshift_https_proxy")
    no_proxy: tuple[str, ...] = _setting((), values.names, "host",
        "Names that bypass the proxy.", "openshift_no_proxy")
    generate_no_proxy_hosts: bool | None = _setting(None, values.boolean, "host",
        "Whether the cluster's own hosts bypass it too.", "openshift_generate_no_proxy_hosts")
    # fmt: on

    @property
    def reboots(self) -> bool:
        return self.mode == "system"


SPECS: Mapping[str, Spec] = {setting.name: setting.metadata["spec"] for setting in fields(Settings)}


def flag_for(name: str) -> str:
    return "--" + name.replace("_", "-")
