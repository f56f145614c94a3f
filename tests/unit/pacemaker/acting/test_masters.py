"""OpenShift's masters under Pacemaker, in a run that skips one or is taken over."""

import pytest

from fabroll.clusters.openshift import Masters
from fabroll.extension import one_look
from fabroll.model.commands import Output
from fabroll.model.errors import WaitExpired
from tests.lab.rig.software.cib import primitive
from tests.unit.pacemaker.acting.file_cluster import codes
from tests.unit.stand_ins import unit


@pytest.fixture
def cluster(cluster_of):
    """The master runs on A. The API answers on every host but those in `silent`."""
    cluster = cluster_of(primitive("master", "systemd:origin-master"))
    cluster.silent = set()
    for name, machine in cluster.machines.items():

        def answer(command, name=name, run=machine.answer):
            said = "no\n500" if name in cluster.silent else "ok\n200"
            return Output(0, said) if command[0] == "curl" else run(command)

        machine.answer, machine.tools = answer, machine.tools | {"curl"}
        machine.probed["openshift.units"] = unit("origin-master")
    return cluster


def discover(cluster, **settings):
    pacemaker = cluster.discover(**settings)
    (masters,) = Masters.discover(cluster.survey, [pacemaker])
    return pacemaker, masters


def test_skipping_the_active_master_does_not_excuse_its_silence(cluster):
    cluster.silent.add("A")

    assert codes(discover(cluster, skip=("A",))[1].may_leave(["B"])) == {("peer-not-ready", None)}


def test_a_hand_over_avoids_a_skipped_node_and_its_bans_come_back_to_the_masters(cluster):
    before = cluster.configuration()
    (pacemaker, masters), turn = discover(cluster, skip=("B",)), cluster.turn("A", pending=["C"])

    masters.hand_over(turn)

    (bans,) = turn.made()
    assert (masters.rebuild("A", bans.record), pacemaker.rebuild("A", bans.record)) == (bans, None)
    masters.leave_out(turn)
    assert (cluster.leaders(), cluster.configuration()) == ({"master": "c"}, before)


def test_the_master_is_moved_back_only_to_where_its_api_answers(cluster):
    cluster.silent.add("C")
    pacemaker, _ = discover(cluster)

    with pytest.raises(WaitExpired, match="master is back on a"):
        pacemaker.move_back(cluster.turn(""), "master", ["C"])


def test_the_masters_and_pacemaker_share_one_reading_in_a_gate(cluster):
    pacemaker, masters = discover(cluster, mode="system")

    with one_look():
        assert (pacemaker.may_leave(["B"]), masters.may_leave(["B"])) == ([], [])

    assert sum("fabroll-crm_mon" in it for node in cluster.machines.values() for it in node.commands) == 1
