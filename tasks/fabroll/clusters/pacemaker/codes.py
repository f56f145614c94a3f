"""What can be wrong with a Pacemaker cluster, and why else it cannot be rolled."""

from fabroll.extension import Code, Rule


class PacemakerCode(Code):
    NOT_PACEMAKER = Rule("Name hosts on which Pacemaker runs.", waivable=False)
    REMOTE_NODE = Rule("Put it in standby and restart it by hand; only full members can be drained.")
    NO_SUCH_RESOURCE = Rule("Give --resource an id that `crm_mon -1 -r` shows.", waivable=False)
    NOT_RUNNING_ONCE = Rule("Mend the resource first; `crm_mon -1 -r` shows its state.", waivable=False)
    UNIT_MANAGED = Rule("Restart it through the cluster, with --resource.")
    CANNOT_PATCH = Rule("Use --mode system, which drains the whole node.", waivable=False)
    STACK_STAYS_UP = Rule("Name another node with --peers, or give --keep-pacemaker-running.", "warning")
    SAP_HANA = Rule("Follow SAP's and your vendor's takeover procedure; standby is not a supported one.")
    PGSQL_REPLICATION = Rule("Fail over by hand: the agent's lock file keeps the old primary from starting.")
    QUORUM_AT_RISK = Rule(
        "Bring the other nodes or the quorum device back, or move the tie-breaker.", passing=True
    )
    SKIPPED_NODE_NEEDED = Rule("Bring that node back first, or end the run with `abort`.", waivable=False)
    STANDBY_OVERRIDDEN = Rule("Run `crm_attribute --node NODE --name standby --delete --lifetime reboot`.")
    WOULD_NOT_DRAIN = Rule("See what holds it there with `pcs-simulate --node`.", waivable=False)
    WOULD_STOP = Rule("Give it another node to run on, or allow this if it may be away meanwhile.")
    NO_FIT_REPLICA = Rule("Mend the replication; `crm_mon -1 -A` shows the promotion scores.", passing=True)
    NOT_REPLICATING = Rule("See `SHOW SLAVE STATUS` as root on that host, and fix the cause.", passing=True)
    SCORE_NOT_FRESH = Rule("Wait one monitor interval of the promoted instance.", passing=True)
    MOVES_AGAIN = Rule("A resource-stickiness above its location scores would spare that move.", "warning")
    CANNOT_MOVE = Rule("See the node's state and the resource's constraints.", waivable=False)


_CLEAN_UP = "Fix the cause, then run `crm_resource --cleanup --resource NAME`."


class HealthCode(Code):
    NO_NODES = Rule("Check that Pacemaker has started, and give the whole output of `crm_mon -1 -r`.")
    NO_DC = Rule("Wait for the election; if it does not end, check Corosync's links.", passing=True)
    NO_QUORUM = Rule("Bring the missing nodes back; `corosync-quorumtool -s` shows the votes.")
    QUORUM_UNKNOWN = Rule("To have quorum judged, give the whole output of `crm_mon -1 -r`.", "warning")
    STOPPED_UNKNOWN = Rule("To have them judged, give the whole output of `crm_mon -1 -r`.", "warning")
    MAINTENANCE_MODE = Rule("Finish the maintenance, then set the property maintenance-mode to false.")
    FENCING_OFF = Rule("Configure fencing, so that the cluster can recover from a hung node.", "warning")
    FENCING_FAILED = Rule("Test the fence device, then clear the history with `stonith_admin`.", "warning")
    STATUS_INCOMPLETE = Rule("Give the whole output of `crm_mon -1 -r`, with no filter and nothing cut.")
    NOT_UNDERSTOOD = Rule("Give the status as XML, from `crm_mon -1 -r --as-xml`.")
    NOT_A_MEMBER = Rule("Name the host exactly as `crm_node --list` does.")

    NODE_OFFLINE = Rule(
        "Start the cluster stack on that node, or remove the node from the cluster.", skippable=True
    )
    NODE_PENDING = Rule("Wait until the node has joined.", passing=True, skippable=True)
    NODE_UNCLEAN = Rule("Let the cluster fence the node, or find out why it cannot.")
    NODE_SHUTDOWN = Rule("Wait until the node has left, then start its cluster stack again.", skippable=True)
    NODE_MAINTENANCE = Rule(
        "Finish the maintenance, then delete the node's maintenance attribute.", skippable=True
    )
    NODE_STANDBY = Rule("Take the node out of standby if it should run resources.", "warning")
    NODE_STANDBY_ON_FAIL = Rule(_CLEAN_UP, skippable=True)
    NODE_HEALTH_RED = Rule(
        "See which #health attribute is red with `crm_mon -1 -A`, and fix its cause.", skippable=True
    )
    NODE_HEALTH_YELLOW = Rule("See which #health attribute is yellow with `crm_mon -1 -A`.", "warning")

    ACTION_PENDING = Rule("Wait until the cluster is idle: `crm_resource --wait`.", passing=True)
    RESOURCE_FAILED = Rule(_CLEAN_UP)
    RESOURCE_BLOCKED = Rule("See that the resource has really stopped, then clean it up.")
    RESOURCE_UNMANAGED = Rule("Put the resource back under the cluster's management.")
    RESOURCE_ORPHANED = Rule("Stop the resource, or put it back in the configuration.")
    RESOURCE_ACTIVE_TWICE = Rule("Stop all but one copy, and check the data that they share.")
    RESOURCE_STOPPED = Rule("Find out why with `crm_simulate -L -s`, or disable it if it should not run.")
    NONE_PROMOTED = Rule("Check the promotion scores with `crm_mon -1 -A`, and the agent's log.")
    FENCE_DEVICE_STOPPED = Rule("Check that some online node may run the device.", "warning")
    OLD_FAILURE = Rule(_CLEAN_UP, "warning")
