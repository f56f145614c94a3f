"""Why a Pacemaker cluster cannot be rolled, beyond its health."""

from fabroll.model.findings import Code, Rule


class PacemakerCode(Code):
    NOT_PACEMAKER = Rule("Name hosts on which Pacemaker runs.", waivable=False)
    REMOTE_NODE = Rule("Put it in standby and restart it by hand; only full members can be drained.")
    NO_SUCH_RESOURCE = Rule("Give --resource an id that `crm_mon -1 -r` shows.", waivable=False)
    NOT_RUNNING_ONCE = Rule("Mend the resource first; `crm_mon -1 -r` shows its state.", waivable=False)
    UNIT_MANAGED = Rule("Restart it through the cluster, with --resource.")
    CANNOT_PATCH = Rule("Use --mode system, which drains the whole node.", waivable=False)
    SAP_HANA = Rule("Follow SAP's and your vendor's takeover procedure; standby is not a supported one.")
    PGSQL_REPLICATION = Rule("Fail over by hand: the agent's lock file keeps the old primary from starting.")
    QUORUM_AT_RISK = Rule(
        "Bring the other nodes or the quorum device back, or move the tie-breaker.", passing=True
    )
    STANDBY_OVERRIDDEN = Rule("Run `crm_attribute --node NODE --name standby --delete --lifetime reboot`.")
    WOULD_NOT_DRAIN = Rule("See what holds it there with `pcs-simulate --node`.", waivable=False)
    WOULD_STOP = Rule("Give it another node to run on, or allow this if it may be away meanwhile.")
    NO_FIT_REPLICA = Rule("Mend the replication; `crm_mon -1 -A` shows the promotion scores.", passing=True)
    SCORE_NOT_FRESH = Rule("Wait one monitor interval of the promoted instance.", passing=True)
    MOVES_AGAIN = Rule("A resource-stickiness above its location scores would spare that move.", "warning")
    CANNOT_MOVE = Rule("See the node's state and the resource's constraints.", waivable=False)
