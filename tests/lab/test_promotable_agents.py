"""The agents that do not keep a promotion score on each fit replica, with the real MariaDB under them."""

import pytest

from tests.lab.common import M1, MASTERS, answer, codes, fab
from tests.lab.pacemaker_runs import REBOOT_ALL, observed, refused

pytestmark = [pytest.mark.slow, pytest.mark.dirty]


def count_rows(lab, host):
    return int(lab.on(host, "mariadb --skip-column-names --execute 'SELECT count(*) FROM lab.written'"))


@pytest.mark.cluster("mariadb")
def test_mariadb_elects_its_own_leader_and_loses_no_acknowledged_row(lab):
    (leader,) = lab.kind.promoted(lab)
    replica = next(host for host in MASTERS if host != leader)
    assert refused(lab, "pcs-move", "--resource=db", "--to", replica) == {("cannot-move", None)}

    with lab.writing() as writes:
        seen, _ = observed(lab, *REBOOT_ALL, "--timeout=90s")

    assert (sorted(seen.booted), seen.booted[-1], seen.most_powered_down) == (MASTERS, leader, 1)
    assert (writes.lost, writes.leader_changes, len(writes.acknowledged) > 0) == ([], 1, True)
    lab.eventually(lambda: len({count_rows(lab, host) for host in MASTERS}) == 1, timeout=20)

    (leader,) = lab.kind.promoted(lab)
    replica = next(host for host in MASTERS if host != leader)
    lab.on(replica, "mariadb --execute 'STOP SLAVE SQL_THREAD'")
    run = lab.run(fab([leader], "reboot", "--peers", ",".join(set(MASTERS) - {leader}), "--timeout=5s"))
    assert codes(answer(run, 2)) == {("not-replicating", replica)}
    lab.on(M1, f"crm_standby --node {replica} --update on")
    lab.eventually(lambda: len(lab.kind.running_on(lab, "db")) == 2)
    lab.kind.wait_until_idle(lab)
    assert refused(lab, "reboot", hosts=[leader]) == {("no-fit-replica", leader)}


@pytest.mark.cluster("mariadb", galera=True)
def test_each_galera_node_has_joined_again_before_its_turn_ends(lab):
    size = "mariadb --skip-column-names --execute \"SHOW STATUS LIKE 'wsrep_cluster_size'\" | cut -f2"

    with lab.writing() as writes:
        seen, _ = observed(lab, *REBOOT_ALL, "--timeout=90s")
        assert [lab.on(host, size) for host in MASTERS] == ["3"] * 3

    assert (sorted(seen.booted), seen.most_powered_down, seen.failovers) == (MASTERS, 1, 1)
    assert (writes.lost, len(writes.acknowledged) > 0) == ([], True)

    broken, *peers = sorted(MASTERS, key=lambda host: host == lab.answering())
    patch = "echo 'wsrep_provider = /missing.so' >>/etc/mysql/mariadb.conf.d/99-lab.cnf"
    run = lab.run(fab([broken], "reboot", "--peers", ",".join(peers), "--while-drained", patch))
    assert f"promote of db failed on {broken}" in answer(run, 3)["reason"]
    assert lab.kind.promoted(lab) == sorted(peers)
