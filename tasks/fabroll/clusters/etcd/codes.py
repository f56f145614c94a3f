"""What can be wrong with an etcd cluster."""

from fabroll.extension import Code, Rule


class EtcdCode(Code):
    ETCD_UNREADABLE = Rule("Start etcd, or disable its unit if the host is no longer a member.")
    ETCD_MEMBER_UNHEALTHY = Rule("Mend that member, or restart its host alone, before any other goes down.")
    ETCD_NO_QUORUM = Rule("Take fewer members at a time, or bring more voting members into the cluster.")
    ETCD_NO_LEADER = Rule(
        "Let the election end. If it does not, see etcd's log.", waivable=False, passing=True
    )
    ETCD_ALARM = Rule("Remove the cause, then run `etcdctl alarm disarm`.")
    ETCD_NOT_ENABLED = Rule("Enable the unit, unless something else starts it.", severity="warning")
