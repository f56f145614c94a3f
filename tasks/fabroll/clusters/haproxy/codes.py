"""What can be wrong with a load balancer."""

from fabroll.extension import Code, Rule


class HAProxyCode(Code):
    HAPROXY_UNREADABLE = Rule("Start HAProxy, or name its socket with the haproxy_socket setting.")
    HAPROXY_NO_ADMIN_SOCKET = Rule("Give HAProxy a stats socket with `level admin`, and reload it.")
    NOT_IN_BACKEND = Rule(
        "Check that this is the host's load balancer, and that it lists the host's address."
    )
    LAST_LIVE_SERVER = Rule(
        "Bring another server of the backend into service, or take fewer hosts at a time."
    )
    ONLY_BACKUP_LEFT = Rule("Check that the backup servers can do the work.", severity="warning")
    BALANCER_UNUSED = Rule("If it serves them at other addresses, set each host's ip.", severity="warning")
