"""Hosts that are dead, skipped or held out."""

import pytest

from fabroll.model.errors import Refused
from tests.unit.haproxy.fake_haproxy import FakeServer


def codes(findings):
    return [(finding.code, finding.host) for finding in findings]


def test_whoever_is_out_of_service_is_named_with_backend_and_balancer(pool):
    pool.w1.health, pool.w2.state, pool.w3.weight = "down", "drain", 0
    pool.w1.check = "L4CON"

    assert pool.discover(dead=["w1"]).out_of_service() == {
        "w1": "web/w1 is DOWN (L4CON) on lb",
        "w2": "web/w2 is in drain on lb",
        "w3": "web/w3 is UP with weight 0 on lb",
    }


def test_a_balancer_that_cannot_be_read_does_not_pass_for_one_with_nothing_out(pool):
    pool.haproxy.is_admin = False
    assert pool.discover().out_of_service() == {}
    pool.haproxy.close()

    with pytest.raises(Refused, match="HAProxy does not answer"):
        pool.discover().out_of_service()


def test_a_server_that_is_down_or_disabled_by_design_is_not(pool):
    pool.haproxy.servers["primary/w1"] = FakeServer("192.0.2.1:1", health="down")
    pool.haproxy.servers["spare/w2"] = FakeServer("192.0.2.2:1", state="maint", disabled=True)
    pool.haproxy.servers["api/w3"] = FakeServer("192.0.2.3:1", state="maint")

    assert pool.discover().out_of_service() == {"w3": "api/w3 is in maint on lb"}


@pytest.mark.parametrize(("resolved", "out"), [("192.0.2.1 STREAM w1", ["w1"]), ("", [])])
def test_a_dead_hosts_server_of_another_name_is_found_through_the_balancers_resolver(pool, resolved, out):
    pool.haproxy.servers["web/first"] = pool.haproxy.servers.pop("web/w1")
    pool.w1.state, pool.resolves["w1"] = "maint", resolved

    assert list(pool.discover(dead=["w1"]).out_of_service()) == out


def test_the_lock_is_found_although_every_target_is_dead(pool):
    (lock,) = pool.discover(dead=list(pool.hosts)).locks()

    assert lock.name == "lb:/var/lib/fabroll-haproxy-web.lock"


@pytest.mark.parametrize("how", ["serving", "in maint", "down", "dead, and not yet seen to be"])
def test_a_skipped_host_stays_only_if_it_serves(pool, how):
    pool.w1.state = "maint" if how == "in maint" else "ready"
    pool.w1.health = "down" if how == "down" else "up"
    cluster = pool.discover(dead=["w1"] * how.startswith("dead"), resume=True, skip=("w1",))

    assert (cluster.may_leave(["w2"]), pool.hosts["w1"].commands) == ([], [])
    assert codes(cluster.may_leave(["w2", "w3"])) == [("last-live-server", "w3")] * (how != "serving")


@pytest.mark.parametrize(("pending", "found"), [(["w2"], []), ([], [("last-live-server", "w2")])])
def test_only_a_host_that_was_in_hand_may_have_been_drained_by_the_earlier_process(pool, pending, found):
    pool.haproxy.servers["retired/w2"] = FakeServer("192.0.2.2:1", state="maint")
    cluster, turn = pool.discover(resume=True), pool.turn("")
    turn.pending = pending

    cluster.begin_run(turn)

    assert codes(cluster.may_leave(["w2"])) == found
