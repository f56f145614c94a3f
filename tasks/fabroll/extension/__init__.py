"""All that a cluster type may use of fabroll. The built-in types use nothing else."""

from fabroll.extension.cluster_type import ClusterType
from fabroll.extension.health import (
    PeerCode,
    check_peers,
    check_some_stay,
    has_health_check,
    healthy_and_unreplaced,
    unwell,
    why_closed,
    why_replaced,
    why_unhealthy,
)
from fabroll.extension.leaders import Successors, rank_successors
from fabroll.extension.processes import Process, for_each_process, is_running, parse_processes, process_probe
from fabroll.extension.records import Record, read_record
from fabroll.extension.replicated import Member, MemberCode, Replicated
from fabroll.extension.shared_lock import LeftoverLock, SharedLock
from fabroll.extension.silent import locate_hosts, places_of_silent
from fabroll.extension.units import UnitRestart, check_units
from fabroll.hosts import http
from fabroll.hosts.facts import Facts, Inline, ToolCode, check_client, check_job_tools
from fabroll.hosts.hooks import call_hook, hook_command, recordable
from fabroll.hosts.host import Host, first_answer
from fabroll.hosts.jobs import SECONDS_TO_DIE, Job
from fabroll.hosts.lockfile import LockFile
from fabroll.hosts.parallel import each, gather_fresh, once_per_look, one_look
from fabroll.hosts.survey import THIS_MACHINE, Survey, hosts_by_place, places_of
from fabroll.hosts.systemd import SHOW_UNITS, Unit, parse_units, read_unit, read_units
from fabroll.hosts.waiting import glance, now, paced, steadily
from fabroll.inventory import values
from fabroll.inventory.roster import Roster
from fabroll.inventory.settings import ROLLING_TASKS, Setting, Settings
from fabroll.inventory.values import without_credentials
from fabroll.model.changes import Change
from fabroll.model.cluster import (
    BALANCER,
    MEMBERSHIP,
    SERVICE,
    ClientPort,
    Cluster,
    Forecast,
    LockStore,
    Look,
    Service,
    SlowService,
    Standing,
    Turn,
    independent_groups,
)
from fabroll.model.commands import Command, Output, script
from fabroll.model.errors import (
    FabrollError,
    Failed,
    HostError,
    OutcomeUnknown,
    Refused,
    Unreachable,
    UsageError,
    WaitExpired,
)
from fabroll.model.findings import Code, Finding, Rule, errors_in
from fabroll.model.sentences import and_list, run_together

__all__ = [  # noqa: RUF022 (by topic)
    # The protocol
    "BALANCER", "SERVICE", "MEMBERSHIP", "Cluster", "ClusterType", "Forecast", "Standing", "Service", "Turn",
    "Change", "Job", "SECONDS_TO_DIE", "LockFile", "LockStore", "Successors", "rank_successors",
    "ClientPort", "Record", "read_record", "SharedLock", "LeftoverLock", "Replicated", "Member", "MemberCode",
    "SlowService",
    # Settings, findings and errors
    "ROLLING_TASKS", "Roster", "Setting", "Settings", "values", "without_credentials",
    "Code", "Finding", "Rule", "PeerCode", "ToolCode", "errors_in", "FabrollError", "Failed", "HostError",
    "OutcomeUnknown", "Refused", "Unreachable", "UsageError", "WaitExpired",
    # Hosts
    "THIS_MACHINE", "Facts", "Host", "Survey", "first_answer", "hosts_by_place", "independent_groups",
    "places_of", "places_of_silent", "Command", "Output", "script", "http", "call_hook", "hook_command",
    "recordable", "and_list", "run_together",
    "Inline", "locate_hosts", "Process", "for_each_process", "is_running", "parse_processes", "process_probe",
    "SHOW_UNITS", "Unit", "UnitRestart", "parse_units", "read_unit", "read_units",
    # Checks
    "check_client", "check_job_tools", "check_peers", "check_some_stay", "check_units", "has_health_check",
    "healthy_and_unreplaced", "unwell", "why_closed", "why_replaced", "why_unhealthy",
    # Asking side by side, and waiting
    "Look", "each", "gather_fresh", "glance", "now", "once_per_look", "one_look", "paced", "steadily",
]  # fmt: skip
