"""Which nodes ail, and so go first, and which lead, and so go last."""

from collections import Counter

from fabroll.clusters.pacemaker import placement
from fabroll.clusters.pacemaker.fitness import unfit_replicas
from fabroll.clusters.pacemaker.gate import ailments
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.extension import Standing

_PROMOTED_WEIGHT = 1000  # A failover of a database costs more than any number of plain moves.


def standing_of(tools: Tools) -> Standing:
    status = tools.status()
    promoted, weights = placement.promoted_clones(status), Counter[str]()
    for name, nodes in placement.primaries(status).items():
        weights.update(dict.fromkeys(nodes, _PROMOTED_WEIGHT if name in promoted else 1))
    ailing = ailments(status) | (unfit_replicas(tools.view()) if promoted else {})
    return Standing(
        {host: ailing[node] for host, node in tools.nodes.items() if node in ailing},
        {host: weights[node] for host, node in tools.nodes.items() if weights[node]},
    )
