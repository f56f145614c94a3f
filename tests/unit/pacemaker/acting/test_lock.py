"""The lock in the CIB, with the real cibadmin."""

import pytest

from fabroll.model.commands import Output
from fabroll.model.errors import HostError
from tests.unit.pacemaker.acting.file_cluster import site

OURS = """run-1 {"left": "<a b='c'> & \\"d\\" \\n %41 é"}"""


def lock_of(cluster):
    (lock,) = cluster.discover().locks()
    return lock


def test_only_its_holder_can_change_or_remove_the_lock(cluster_of):
    cluster = cluster_of(site())
    lock, before = lock_of(cluster), cluster.configuration()
    assert (lock.read(), lock.guards) == (None, ("A", "B", "C"))

    assert lock.create("run-1 first") == lock.create("run-2 second") == "run-1 first"
    assert (lock.replace("run-1", OURS), lock.replace("run-2", "run-2 second")) == (True, False)
    lock.remove("run-2")
    assert lock.read() == OURS
    lock.remove("run-1")

    assert (lock.replace("run-1", OURS), cluster.configuration()) == (False, before)


def test_the_lock_changes_nothing_that_the_scheduler_sees(cluster_of):
    cluster = cluster_of(site())
    before = cluster.status()

    lock_of(cluster).create(OURS)

    assert (cluster.status(), cluster.discover().client.transition().actions) == (before, ())


def test_a_write_that_is_denied_is_an_error_and_no_lost_lock(cluster_of):
    cluster = cluster_of(site())
    lock = lock_of(cluster)
    lock.create(OURS)
    denied = Output(4, stderr="Permission denied")
    cluster.intercept(lambda command, run: run(command) if "--query" in command else denied)

    for write in (lambda: lock.replace("run-1", OURS), lambda: lock.remove("run-1")):
        with pytest.raises(HostError, match="Permission denied"):
            write()
    cluster.sh("""cibadmin --delete -X '<template id="fabroll-lock"/>'""")
    with pytest.raises(HostError, match="Permission denied"):
        lock.create(OURS)


def test_an_answer_that_is_no_xml_does_not_mean_unlocked(cluster_of):
    cluster = cluster_of(site())
    cluster.intercept(lambda command, run: Output(0, ""))

    with pytest.raises(HostError, match="no XML"):
        lock_of(cluster).read()


@pytest.mark.parametrize("ending", [' {"serial":17,', " it's", " 'a' \"b\"", " 100% é\n", " <&>')] | //*[('"])
def test_a_swap_matches_the_start_of_the_content_exactly(cluster_of, ending):
    lock, start = lock_of(cluster_of(site())), f"run-1{ending}"
    lock.create(f"{start} and more")

    for other in (f"{start[:-1]}_", f"{start}_"):
        assert lock.replace(other, "run-2") is False
        lock.remove(other)

    assert (lock.replace(start, "run-3"), lock.replace(start, "run-4"), lock.read()) == (True, False, "run-3")


def test_a_node_that_has_not_joined_yet_is_believed_only_if_no_other_answers(cluster_of, tmp_path):
    cluster = cluster_of(site())
    lock, booted = lock_of(cluster), cluster.machines["A"]
    lock.create(OURS)
    on_disk = tmp_path / "on-disk.xml"
    on_disk.write_text(cluster.sh("cibadmin --query").partition("<status")[0] + "<status/></cib>")
    lock.remove("run-1")
    run = booted.answer
    booted.answer = lambda command: run(("env", f"CIB_file={on_disk}", *command))

    assert lock.read() is None
    cluster.machines["B"].reachable = cluster.machines["C"].reachable = False
    assert lock.read() == OURS
