"""What the readers' tests share: saved outputs, and ways to compare what is read from them."""

from pathlib import Path

from fabroll.clusters.pacemaker.health import judge_status

SIMULATED = Path(__file__).parents[1] / "fixtures" / "simulated"


def output(name):
    return (SIMULATED / name).read_text()


def states(status):
    return {node.name: node.state for node in status.nodes}


def placement(resources):
    return {(resource.name, resource.role, node) for resource in resources for node in resource.nodes}


def codes(status):
    return {finding.code for finding in judge_status(status).findings}
