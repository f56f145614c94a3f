"""Which settings each sort of task takes as flags. The rest come from the inventory or configuration."""

WHO = ("inventory", "group", "limit", "timeout")
LOOKING = (*WHO, "peers")
READINESS = ("health_url", "health_port", "health_command", "ca_file", "stable_for", "api_port")
CHANGING = ("allow", "dry_run", "yes")
BALANCING = ("load_balancer", "haproxy_socket")

_AROUND_A_HOST = (
    *("leader_command", "drain_command", "restore_command", "drain_timeout"),
    *("while_drained", "while_drained_timeout", "before_host", "after_host"),
)
_ONE_HOST = (*LOOKING, *BALANCING, *READINESS, *_AROUND_A_HOST, *CHANGING, "units", "resume")

REBOOT = (*_ONE_HOST, "only_if_needed")
RESTART_SERVICES = (*_ONE_HOST, "resource")
ROLL = (*_ONE_HOST, "mode", "resource", "only_if_needed", "batch", "batch_by", "stop_after", "pause", "until")
VALIDATE = tuple(flag for flag in ROLL if flag != "resume")
