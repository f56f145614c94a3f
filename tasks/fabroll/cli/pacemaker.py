"""The tasks that are about Pacemaker alone."""

from fabroll.cli.definition import CHANGING, LOOKING, READINESS, WHO, Definition
from fabroll.cli.task import ClusterTask
from fabroll.clusters.pacemaker import Pacemaker, Verdict, read_file, read_simulation
from fabroll.model.errors import Refused, UsageError
from fabroll.output import answers
from fabroll.roll.moving import MoveResult, move
from fabroll.roll.request import Request
from fabroll.steps.pacemaker import (
    Placement,
    Prediction,
    find_active,
    judge_file,
    judge_hosts,
    judge_this_machine,
    simulate_standby,
)


def _validate_pcs(request: Request) -> Verdict:
    """Judge a Pacemaker cluster: on the hosts, from a saved status, or else on this machine."""
    if (file := request.arguments["file"]) is not None:
        roster = request.roster() if request.has_hosts else None
        verdict = judge_file(str(file), [entry.name for entry in roster.targets] if roster else [])
    elif request.has_hosts:
        verdict = judge_hosts(request.survey(Pacemaker.probes))
    else:
        verdict = judge_this_machine(request.settings())
    if not verdict.healthy:
        raise Refused.over(verdict.findings, verdict)
    return verdict


def _pcs_simulate(request: Request) -> Prediction:
    """Show what Pacemaker would do if a node left, or what a saved crm_simulate output says."""
    file, node = request.arguments["file"], request.arguments["node"]
    if (file is None) == (node is None):
        raise UsageError("give either --file, or hosts and --node")
    if file is not None:
        return Prediction(read_simulation(read_file(str(file))))
    return simulate_standby(request.complete_survey(Pacemaker.probes), node)


def _detect_active(request: Request) -> Placement:
    """Ask Pacemaker which host runs a resource. Running nowhere or twice is a refusal."""
    return find_active(request.complete_survey(Pacemaker.probes))


def _pcs_move(request: Request) -> MoveResult:
    """Hand a resource to another node, wait until it answers there, and leave no constraint behind."""
    return move(request.with_flags(mode="services", only_if_needed=False), request.arguments["to"])


validate_pcs = ClusterTask(
    Definition(
        "validate-pcs",
        _validate_pcs,
        answers.show_verdict,
        WHO,
        {"file": "Output of pcs status, crm status or crm_mon, as text or XML; - is standard input."},
        {"healthy": False, "quorum": None, "nodes": {}, "resources": []},
    )
)
pcs_simulate = ClusterTask(
    Definition(
        "pcs-simulate",
        _pcs_simulate,
        answers.show_prediction,
        WHO,
        {"file": "Output of crm_simulate; - is standard input.", "node": "The node that would leave."},
    )
)
detect_active = ClusterTask(Definition("detect-active", _detect_active, answers.show_placement, WHO))
pcs_move = ClusterTask(
    Definition(
        "pcs-move",
        _pcs_move,
        answers.show_move,
        (*LOOKING, *READINESS, *CHANGING),
        {"to": "The node to move it to (default: whichever healthy node the cluster picks)."},
    )
)
