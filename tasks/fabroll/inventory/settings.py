"""Each setting, once: its type, default, help text and the places where it may be given."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from fabroll.inventory import values
from fabroll.inventory.values import Hook

T = TypeVar("T")

# Where a setting may be given. "flag": for one command only, never in a file.
# "run": in files too, with one value for all targets. "host": in files too, and it may differ by host.
Scope = Literal["flag", "run", "host"]

# What --resume does with it. "kept": the run keeps its value. "changeable": so too, unless a flag gives
# another. "forgotten": it never reaches the journal.
OnResume = Literal["kept", "changeable", "forgotten"]

ROLLING_TASKS = (
    *("rolling-restart", "reboot", "restart-services", "validate"),
    *("out-of-service", "take-out", "put-back", "abort"),
)
# Every task that takes a host out or puts one back has these flags.
ALERTING = (
    *("alertmanager", "alertmanager_label", "alertmanager_credentials_file", "alertmanager_ca_file"),
    *("blocking_alerts", "notify"),
)
# The variables that can give a secret, which every user of the machine could read on a command line.
FROM_ENVIRONMENT = {"notify": "FABROLL_NOTIFY"}


@dataclass(frozen=True, eq=False)
class Setting(Generic[T]):
    """`pool_file` is the flag --pool-file, the variable fabroll_pool_file, and a key of the configuration."""

    name: str
    parse: Callable[[object], T]  # Raises ValueError, saying what the value must be.
    help: str
    _: KW_ONLY
    default: T  # False makes it a flag that takes no value.
    scope: Scope = "host"
    aliases: tuple[str, ...] = ()  # More inventory variables that carry it, the strongest first.
    tasks: tuple[str, ...] = (*ROLLING_TASKS, "status", "unlock")  # Those that take it as a flag.
    secret: bool = False  # It is never shown or journalled, so --resume needs it again.
    on_resume: OnResume = "kept"
    address: Literal["own", "shared"] | None = None  # If it is the host's address, or a virtual IP.

    @property
    def is_hidden(self) -> bool:
        """A command line often carries a token too, and nothing marks where."""
        return self.secret or self.parse is values.hook

    @property
    def is_free_text(self) -> bool:
        """Whether it can hold a secret. Numbers, choices and names cannot, since the plan shows them."""
        is_url = self.parse in (values.url, values.webhook_url, values.alertmanager_url)
        return self.is_hidden or is_url or (self.parse is values.text and self.scope == "host")


def _groups(value: object) -> str:
    several = value if value and isinstance(value, list | tuple) else [value]
    return ",".join(map(values.text, several))


def _setting(
    default: T,
    parse: Callable[[object], Any],
    scope: Scope,
    help: str,
    on_resume: OnResume = "kept",
    *,
    secret: bool = False,
) -> T:
    setting = Setting("", parse, help, default=default, scope=scope, on_resume=on_resume, secret=secret)
    return field(default=default, repr=not secret, metadata={"setting": setting})


@dataclass(frozen=True)
class Settings:
    """None means "not set": what the hosts reveal decides. Read a cluster type's own as `settings[ITS]`."""

    # fmt: off
    inventory: str | None = _setting(None, values.text, "flag",
        "Read the hosts and their settings from this Ansible inventory. If you also name hosts, the task is "
        "for only those, and the others count as peers.")
    group: str | None = _setting(None, _groups, "run",
        "Use the hosts of this inventory group, or of several, as in web,db. A roll takes the groups in that "
        "order. The default is masters or kube_control_plane.")
    limit: str | None = _setting(None, values.text, "flag",
        "Use only the hosts that match this Ansible pattern. The others count as peers.")
    peers: tuple[str, ...] = _setting((), values.some_names, "run",
        "Name the other members of the cluster, as in m2,m3. fabroll logs in to them too, but never takes "
        "them out of service.")
    load_balancer: tuple[str, ...] = _setting((), values.some_names, "run",
        "Name the host whose HAProxy sends clients to these hosts, so that fabroll can drain them and "
        "see their state. You can repeat the flag. The default is the inventory's lb group.")

    mode: str = _setting("services", values.mode, "run",
        "With `services`, which is the default, fabroll restarts the --units, or else the cluster software "
        "that it finds. With `reboot`, it reboots the hosts. `system` means the same as `reboot`.")
    units: tuple[str, ...] = _setting((), values.units, "host",
        "Name the systemd units of your service, as in nginx,app. A host is healthy only while they "
        "run. In services mode, a roll restarts them in this order.")
    only_if_needed: bool = _setting(False, values.boolean, "run",
        "Restart only the hosts that need it, for instance because a new kernel is installed or the package "
        "manager asks for a reboot.")

    health_url: str | None = _setting(None, values.url, "host",
        "Count a host as healthy when this URL answers with a 2xx status. The host itself makes the "
        "request. Write {host} where its name goes.")
    health_port: int | None = _setting(None, values.port, "host",
        "Count a host as healthy when it accepts connections on this port.")
    health_command: Hook | None = _setting(None, values.hook, "host",
        "Count a host as healthy when this command succeeds on it.")
    ca_file: str | None = _setting(None, values.text, "host",
        "Check the certificate of the health URL or the API against this CA file, which is on the host.")
    stable_for: float = _setting(0.0, values.duration, "host",
        "Count a host as ready only once it has stayed healthy for this long, such as 30s.")
    ignore: tuple[str, ...] = _setting((), values.some_names, "host",
        "Accept that this service, port, mount point or address is missing when the host comes back. You can "
        "repeat the flag.", "changeable")
    leader_command: Hook | None = _setting(None, values.hook, "host",
        "Find the leader with this command, which must succeed on the leader and fail on the other hosts. A "
        "roll takes the leader last.")
    drain_command: Hook | None = _setting(None, values.hook, "host",
        "Run this command on a host to take it out of service. It must be safe to run twice, and it needs "
        "--restore-command too.")
    restore_command: Hook | None = _setting(None, values.hook, "host",
        "Run this command on a host to put it back in service. It must be safe to run twice.")
    while_drained: Hook | None = _setting(None, values.hook, "host",
        "Run this command, such as an upgrade, as root on each host after it is drained and before it is "
        "restarted.")
    prepare: Hook | None = _setting(None, values.hook, "host",
        "Run this command, such as a download of packages, as root on all the hosts at once, before any of "
        "them is drained.")
    before_host: Hook | None = _setting(None, values.hook, "run",
        "Run this command on this machine before each host is drained. FABROLL_HOST holds the host's name.")
    after_host: Hook | None = _setting(None, values.hook, "run",
        "Run this command on this machine once each host is back in service. FABROLL_HOST holds the host's "
        "name.")

    timeout: float = _setting(600.0, values.time_limit, "host",
        "Wait at most this long for any one thing, such as a boot or a health check. The default is 10m.",
        "changeable")
    drain_timeout: float = _setting(30.0, values.duration, "host",
        "When draining a host, wait at most this long for its open connections to finish. The default "
        "is 30s.",
        "changeable")
    while_drained_timeout: float = _setting(3600.0, values.time_limit, "host",
        "Let the --while-drained or --prepare command run for at most this long. The default is 1h.",
        "changeable")

    batch: str = _setting("1", values.share, "run",
        "Restart this many hosts of a cluster together. Give a number, or a percentage such as 25%. The "
        "default is 1.", "changeable")
    batch_by: str | None = _setting(None, values.text, "run",
        "Put hosts in the same batch only if they have the same value of this inventory variable, such as "
        "rack.")
    parallel: int = _setting(1, values.count, "run",
        "Roll up to this many clusters at the same time, if they share no host, quorum or backend. The "
        "default is 1.", "changeable")
    stop_after: int | None = _setting(None, values.count, "flag",
        "Pause after this many hosts. Continue later with --resume.", "forgotten")
    pause: bool = _setting(False, values.boolean, "flag",
        "Ask before each host. If you answer no, the run pauses.", "forgotten")
    until: datetime | None = _setting(None, values.moment, "flag",
        "Pause at this time, such as 04:00, or after this long, such as 45m. fabroll starts no host that is "
        "unlikely to finish by then. Continue later with --resume.", "forgotten")
    between: float = _setting(0.0, values.duration, "run",
        "After each host, keep checking the cluster for this long, such as 5m, before starting the next "
        "one.", "changeable")
    restore_placement: bool = _setting(False, values.boolean, "run",
        "At the end, move resources and leaders back to the hosts where they began.", "changeable")

    ticket: str | None = _setting(None, values.short_line, "flag",
        "Say why you are doing this, for instance with a change number. Colleagues see it in `status`, in "
        "the report, and in any silence that fabroll makes in Alertmanager.")
    alertmanager: str | None = _setting(None, values.alertmanager_url, "run",
        "Silence each host's alerts in the Alertmanager at this URL while the host is out of service.",
        "changeable")
    alertmanager_label: str = _setting("instance", values.label_name, "run",
        "Look for the host's name in this label of an alert. The default is instance.", "changeable")
    alertmanager_credentials_file: str | None = _setting(None, values.local_path, "run",
        "Log in to the Alertmanager with this file, which is on this machine and holds USER:PASSWORD or a "
        "bearer token.", "changeable")
    alertmanager_ca_file: str | None = _setting(None, values.local_path, "run",
        "Check the Alertmanager's certificate against this CA file, which is on this machine.", "changeable")
    blocking_alerts: tuple[str, ...] = _setting((), values.some_names, "run",
        "Take no host down while one of these alerts is firing, unless the alert is about the host that is "
        "next. Separate the names with commas.", "changeable")
    notify: str | None = _setting(None, values.webhook_url, "run",
        "Post to this webhook URL when the run starts, pauses, fails or ends. You can put the URL in "
        "FABROLL_NOTIFY instead.", "forgotten", secret=True)

    allow: tuple[str, ...] = _setting((), values.some_names, "run",
        "Go ahead even though a check reports the finding with this code. Write CODE:HOST to allow it on "
        "one host only. You can repeat the flag.", "changeable")
    dry_run: bool = _setting(False, values.boolean, "flag",
        "Make every check and show the plan, but change nothing.", "forgotten")
    resume: bool = _setting(False, values.boolean, "flag",
        "Continue the unfinished run on these hosts, with the settings that it had.", "forgotten")
    skip: tuple[str, ...] = _setting((), values.some_names, "flag",
        "With --resume, continue without this host and leave it as it is. You can repeat the flag.",
        "forgotten")
    take_over: bool = _setting(False, values.boolean, "flag",
        "With --resume, continue a run that was started on another machine. Give that run's flags again, as "
        "`status` shows them. fabroll copies only --health-url, --health-port, --ca-file and --stable-for.",
        "forgotten")
    yes: bool = _setting(False, values.boolean, "flag",
        "Do not ask before starting. Without a terminal, fabroll starts at once even without --yes, "
        "unless it has to reboot the machine that it runs on.", "forgotten")
    # fmt: on

    of_types: Mapping[Setting[Any], Any] = field(default_factory=dict, repr=False)
    vaulted: frozenset[str] = field(default=frozenset(), repr=False)  # Those whose value is a vault's secret.

    def __getitem__(self, setting: Setting[T]) -> T:
        value: T = getattr(self, setting.name, setting.default)
        return value

    if not TYPE_CHECKING:  # So that a misspelt attribute is still a type error.

        def __getattr__(self, name: str) -> Any:
            for setting, value in vars(self).get("of_types", {}).items():
                if setting.name == name:
                    return value
            raise AttributeError(name)

    @property
    def reboots(self) -> bool:
        return self.mode == "system"

    def may_stop(self, units: Iterable[str], *, by_default: bool) -> bool:
        """Whether the host's turn may stop the service that has these units, as a patch may by upgrading it.

        `by_default` says whether services mode restarts it when there is no --units.
        """
        named = {unit.removesuffix(".service") for unit in self.units}
        is_restarted = any(it.removesuffix(".service") in named for it in units) if named else by_default
        return self.reboots or bool(self.while_drained) or is_restarted

    def addresses(self, kind: Literal["own", "shared"]) -> set[str]:
        """The addresses that the operator has said are the host's own, or are shared with others."""
        return {value for setting, value in self.of_types.items() if setting.address == kind and value}

    def allows(self, code: object, *hosts: str | None) -> bool:
        """Whether --allow has this finding's code, for all hosts or for one of these."""
        return not {str(code), *(f"{code}:{host}" for host in hosts if host)}.isdisjoint(self.allow)


CORE_SETTINGS: Mapping[str, Setting[Any]] = {
    it.name: replace(it.metadata["setting"], name=it.name) for it in fields(Settings) if it.metadata
}


def flag_for(name: str) -> str:
    return "--" + name.replace("_", "-")
