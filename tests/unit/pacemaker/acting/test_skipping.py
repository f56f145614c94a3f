"""The other nodes' turns, in a run that goes on without one."""

from dataclasses import replace

import pytest

from fabroll.clusters.pacemaker import Pacemaker, edits
from fabroll.model.commands import Output
from fabroll.model.errors import Unreachable
from tests.lab.rig.software.cib import clone
from tests.unit.pacemaker.acting.file_cluster import codes, database, dummy, location, quorumtool, site
from tests.unit.stand_ins import REGISTRY, bring_back


def skipping(cluster, host, *, dead=False, **settings):
    pacemaker = cluster.discover(skip=(host,), resume=True, **settings)
    if not dead:
        return pacemaker
    facts = {name: it for name, it in cluster.survey.facts.items() if name != host}
    troubles = {host: Unreachable(host, "no route").finding}
    cluster.survey = replace(cluster.survey, facts=facts, troubles=troubles)
    (pacemaker,) = Pacemaker.discover(cluster.survey, ())
    return pacemaker


def switch_off(cluster, node):
    nodes = [it.lower() for it in cluster.machines]
    cluster.take_down(node)
    others = [number for number, it in enumerate(nodes, 1) if it != node]
    cluster.environment["VOTES"] = quorumtool(others, len(nodes))


def obstacles(pacemaker, host):
    """The errors that --skip does not excuse."""
    found = codes(pacemaker.may_leave([host]))
    return {
        (code, at)
        for code, at in found
        if not (REGISTRY.rules[code].skippable and at in pacemaker.client.skipped)
    }


@pytest.mark.parametrize("dead", [True, False], ids=["dead", "stack stopped"])
def test_of_three_with_one_off_no_other_may_go_and_the_gate_does_not_wait(cluster_of, dead):
    cluster = cluster_of(site())
    switch_off(cluster, "a")
    cluster.machines["A"].commands.clear()

    found = obstacles(skipping(cluster, "A", dead=dead), "B")

    assert found == {("quorum-at-risk", "B"), ("skipped-node-needed", "A")}
    assert (REGISTRY.rules["skipped-node-needed"].passing, cluster.machines["A"].commands) == (False, [])
    assert obstacles(skipping(cluster, "A", dead=dead, allow=("quorum-at-risk",)), "B") == {
        ("quorum-at-risk", "B")
    }


@pytest.mark.parametrize("dead", [True, False], ids=["dead", "stack stopped"])
def test_of_five_with_one_off_another_takes_its_turn(cluster_of, dead):
    cluster = cluster_of(site(), clone(dummy("each")), nodes="abcde", constraints=[location("site", "b", 9)])
    switch_off(cluster, "a")
    cluster.machines["A"].commands.clear()
    pacemaker, before = skipping(cluster, "A", dead=dead), cluster.configuration()
    turn = cluster.turn("B", done=["E"], pending=["C", "D"])

    assert obstacles(pacemaker, "B") == set()
    assert pacemaker.standing(["B", "C", "D", "E"]).leaders == {"B": 1}
    assert pacemaker.locks()[0].read() is None
    pacemaker.drain(turn)
    bring_back(pacemaker, turn)

    assert (cluster.leaders(), cluster.configuration()) == ({"site": "e"}, before)
    assert cluster.machines["A"].commands == []


def test_an_unclean_node_stops_the_others_although_it_is_skipped(cluster_of):
    cluster = cluster_of(site(), nodes="abcde")
    cluster.set_property("stonith-enabled", "true")
    cluster.sh("""real-cibadmin --modify -X '<node_state id="1" in_ccm="false" crmd="offline"/>'""")

    assert ("node-unclean", "A") in obstacles(skipping(cluster, "A", dead=True), "E")


def test_one_in_standby_votes_but_takes_no_resources(cluster_of):
    cluster = cluster_of(site())
    cluster.discover().drain(cluster.turn("A"))
    assert (cluster.leaders(), obstacles(skipping(cluster, "A"), "B")) == ({"site": "b"}, set())

    cluster.add_constraint(location("site", "c", "-INFINITY"))

    assert obstacles(skipping(cluster, "A"), "B") == {("would-stop", "B")}


def test_one_that_is_about_to_shut_down_does_not_count(cluster_of):
    cluster = cluster_of(site())
    cluster.machines["A"].system_state = "stopping"

    assert obstacles(skipping(cluster, "A"), "B") == {("quorum-at-risk", "B")}


def test_nobody_waits_for_the_replica_of_a_skipped_node(cluster_of):
    cluster = cluster_of(database(), nodes="ab", scores={"a": 5, "b": 10})
    cluster.environment["VOTES"] = cluster.environment["VOTES"].replace("Quorum: 2", "Quorum: 1")
    cluster.discover().drain(cluster.turn("A"))

    assert obstacles(skipping(cluster, "A"), "B") == {("no-fit-replica", "B"), ("skipped-node-needed", "A")}


def test_the_ban_of_a_skipped_nodes_restart_counts_and_stays(cluster_of):
    cluster = cluster_of(clone(dummy("each")))
    client = cluster.discover().client
    snapshot = client.snapshot()
    cluster.turn("A").apply(edits.take_off(snapshot.cib, snapshot.status.node("a"), client.via, "each-clone"))
    pacemaker, turn, before = (
        skipping(cluster, "A", resource="each"),
        cluster.turn("B"),
        cluster.configuration(),
    )
    (restart,) = pacemaker.services("B")

    assert obstacles(pacemaker, "B") == set()
    pacemaker.drain(turn)
    instance = restart.instance()
    restart.restart(turn)
    restart.prove(turn, instance)
    bring_back(pacemaker, turn)

    assert cluster.configuration() == before
    cluster.set("c", "standby", "on")
    assert obstacles(pacemaker, "B") == {("would-stop", "B")}


def test_resources_are_not_steered_to_a_skipped_node(cluster_of):
    preferences = [location("site", node, score) for node, score in zip("bac", (30, 20, 10), strict=True)]
    cluster = cluster_of(site(), constraints=preferences)

    skipping(cluster, "A").drain(cluster.turn("B", done=["C"]))

    assert cluster.leaders() == {"site": "c"}


@pytest.mark.parametrize(
    ("dead", "expected"),
    [(["e.example.com", "alias"], "e.example.com"), (["192.0.2.5", "alias"], "192.0.2.5"), (["x", "y"], "e")],
)
def test_a_dead_node_is_known_by_its_name_or_its_address(cluster_of, dead, expected):
    cluster = cluster_of(site(), nodes="abcde")
    for name in dead:
        cluster.machines[name] = replace(cluster.machines["A"], name=name)
    cluster.machines["A"].probed["pacemaker.corosync"] += "\nnode {\nname: e\nring0_addr: 192.0.2.5\n}"
    for machine in cluster.machines.values():
        machine.probed["pacemaker.corosync"] = cluster.machines["A"].probed["pacemaker.corosync"]
    cluster.intercept(lambda command, run: Output(2) if "fabroll-resolve" in command else run(command))
    cluster.discover(hosts=["A", "B", *dead])
    troubles = {name: Unreachable(name, "no route").finding for name in dead}
    facts = {name: cluster.survey.facts[name] for name in "AB"}

    (pacemaker,) = Pacemaker.discover(replace(cluster.survey, facts=facts, troubles=troubles), ())

    assert pacemaker.quorum_members == ["A", "B", "c", "d", expected]
