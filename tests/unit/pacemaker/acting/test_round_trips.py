"""What is asked side by side, or not at all, and that no answer is lost by it."""

import pytest

from fabroll.clusters.pacemaker import plan_move
from fabroll.model.errors import HostError
from tests.unit.pacemaker.acting.file_cluster import location, quorumtool, site


def simulations(cluster):
    return sum("fabroll-crm_simulate" in it for node in cluster.machines.values() for it in node.commands)


def test_only_a_node_that_runs_something_has_its_drain_simulated(cluster_of):
    cluster = cluster_of(site())

    assert cluster.discover().forecast([["B"], ["C"], ["A"]]).moves == {"A": ["site to b"]}
    assert simulations(cluster) == 2  # Its drain and its return.


def test_a_node_that_runs_something_only_by_its_turn_is_simulated_too(cluster_of):
    cluster = cluster_of(site(), constraints=[location("site", "c", "-INFINITY")])

    moves = cluster.discover().forecast([["A"], ["B"], ["C"]]).moves

    assert moves == {"A": ["site to b"], "B": ["site to a (move 2)"]}


@pytest.mark.parametrize(("purpose", "count", "returns"), [("hand-over", 1, False), ("move", 2, True)])
def test_only_a_move_asks_whether_the_resource_would_return(cluster_of, purpose, count, returns):
    cluster = cluster_of(site(), constraints=[location("site", "a", 1000)])

    move = plan_move(cluster.discover().client, "site", [["b"]], purpose)

    assert (move.destination, move.returns, simulations(cluster)) == ("b", returns, count)


@pytest.mark.parametrize("program", ["crm_simulate", "crm_mon"])
def test_a_transition_is_not_believed_if_either_of_its_programs_fails(cluster_of, program):
    cluster = cluster_of(site())
    client, failing = cluster.discover().client, f'{program}() {{ command {program} "$@"; return 1; }}\n'
    assert client.why_busy() is None
    cluster.intercept(lambda command, run: run((*command[:2], failing + command[2], *command[3:])))

    with pytest.raises(HostError, match="crm_simulate"):
        client.why_busy()
    assert cluster.leftovers() == []


@pytest.mark.parametrize(("flags", "tie_breaker"), [("Quorate", None), ("Quorate AutoTieBreaker", 3)])
def test_corosync_is_asked_for_its_tie_breaker_where_it_has_one(cluster_of, flags, tie_breaker):
    cluster = cluster_of(site())
    cluster.environment["VOTES"] = quorumtool([1, 2, 3], 3).replace("Quorate", flags)
    keys = "echo 'quorum.auto_tie_breaker_node (str) = 3'"
    cluster.intercept(lambda command, run: run([it.replace("corosync-cmapctl", keys) for it in command]))

    assert cluster.discover().client.snapshot(votes=True).quorum.tie_breaker == tie_breaker
