"""Skipping a host, putting one back from another machine, and moving the leader back, on HAProxy and etcd."""

import pytest

from tests.lab.common import (
    ALL_UP,
    BALANCED,
    MASTERS,
    W1,
    W2,
    W3,
    answer,
    codes,
    fab,
    roll,
    traces,
)
from tests.lab.rig.software.etcd import leader_among
from tests.lab.test_haproxy import reload, roll_web

pytestmark = pytest.mark.slow

WEB_LAB, THREE_MEMBERS = pytest.mark.cluster("web"), pytest.mark.cluster("native")
ETCD = ("--units", "etcd")


@pytest.fixture
def elsewhere(tmp_path):
    """The environment of a colleague's machine, which has no journal."""
    return {"XDG_STATE_HOME": str(tmp_path)}


def take_out(lab):
    answer(lab.run(fab([W1], "take-out", *BALANCED)))
    assert lab.kind.server_states(lab)["w1"] == "MAINT"


def put_back(*flags):
    return fab([W1], "put-back", "--load-balancer", "lb", *flags)


def starts(lab, hosts, unit):
    return [lab.on(host, f"systemctl show --value -p InvocationID {unit}") for host in hosts]


@WEB_LAB
@pytest.mark.parametrize(("orders", "state"), [(["maint"], "UP"), (["ready", "maint"], "MAINT")])
def test_an_operators_maint_stays_where_haproxy_shows_that_it_was_set(lab, elsewhere, orders, state):
    take_out(lab)
    for order in orders:
        lab.kind.tell_haproxy(lab, f"set server web/w1 state {order}")

    run = lab.run(put_back(), env=elsewhere)
    found = lab.kind.server_states(lab)["w1"].split()[0]
    lab.kind.tell_haproxy(lab, "set server web/w1 state ready")

    assert (answer(run)["left_changed"], found, traces(lab)) == ([], state, {})
    assert ("someone else has put web/w1 in maint" in run.stderr) == (state == "MAINT")


@WEB_LAB
def test_a_host_that_a_reload_has_put_back_serves_on_even_as_the_last(lab, elsewhere):
    take_out(lab)
    reload(lab)
    lab.wait_until_healthy()
    lab.kind.tell_haproxy(lab, "set server web/w2 state maint; set server web/w3 state maint")

    seen = lab.observe(put_back(), env=elsewhere)
    lab.kind.tell_haproxy(lab, "set server web/w2 state ready; set server web/w3 state ready")

    assert (answer(seen)["left_changed"], seen.failed_requests, traces(lab)) == ([], 0, {})


@WEB_LAB
def test_a_host_that_does_not_work_after_a_reload_is_out_until_it_does(lab, elsewhere):
    take_out(lab)
    lab.on("lb", f"ip route add prohibit {lab.address(W1)}")
    reload(lab)

    answer(lab.run(put_back("--timeout", "3s"), env=elsewhere), 3)
    lab.on("lb", f"ip route delete prohibit {lab.address(W1)}")
    lab.eventually(lambda: lab.kind.server_states(lab)["w1"] in ("DRAIN", "MAINT"))
    seen = lab.observe(put_back(), env=elsewhere)

    assert (answer(seen)["left_changed"], seen.failed_requests, traces(lab)) == ([], 0, {})
    lab.eventually(lambda: lab.kind.server_states(lab) == ALL_UP)


@WEB_LAB
@pytest.mark.dirty
def test_a_dead_hosts_server_does_not_count_once_it_is_skipped(lab):
    answer(lab.run(roll_web("--stop-after", "1")), 4)
    lab.power_off(W2)
    lab.eventually(lambda: lab.kind.server_states(lab)["w2"] == "DOWN")
    lab.kind.tell_haproxy(lab, "set server web/w1 state maint")
    before = starts(lab, [W3], "nginx")

    refused = answer(lab.run(roll_web("--resume", "--skip", W2)), 2)
    assert (codes(refused), starts(lab, [W3], "nginx")) == ({("last-live-server", W3)}, before)

    lab.kind.tell_haproxy(lab, "set server web/w1 state ready")
    seen = lab.observe(roll_web("--resume", "--skip", W2))
    assert (answer(seen)["skipped"], seen.failed_requests) == ([W2], 0)
    assert starts(lab, [W3], "nginx") != before


@THREE_MEMBERS
def test_etcds_leader_is_reported_as_moved_and_is_moved_back_on_request(lab):
    def leader():
        return lab.eventually(lambda: leader_among(lab, MASTERS, tls=False))

    first = leader()
    (move,) = answer(lab.run(roll(MASTERS, *ETCD, *BALANCED)))["moved"]
    second = leader()
    assert (move["thing"], move["before"], move["after"]) == ("etcd leadership", [first], [second])

    with lab.writing() as writes:
        done = answer(lab.run(roll(MASTERS, *ETCD, *BALANCED, "--restore-placement")))

    assert (leader(), done["moved"], writes.lost, traces(lab)) == (second, [], [], {})
    assert "one more failover" in done["plan"][-1]["moves"][-1]


def paused_with_one_dead(lab, hosts):
    """Returns the dead host, those that are still to be restarted, and what runs on them."""
    paused = answer(lab.run(roll(hosts, *ETCD, *BALANCED, "--stop-after", "1")), 4)
    dead, *rest = paused["untouched"]
    lab.power_off(dead)
    return dead, rest, starts(lab, rest, "etcd")


@THREE_MEMBERS
@pytest.mark.dirty
def test_three_members_cannot_go_on_without_a_dead_one(lab):
    dead, rest, before = paused_with_one_dead(lab, MASTERS)

    refused = answer(lab.run(roll(MASTERS, "--resume", "--skip", dead)), 2)

    assert (("etcd-no-quorum", *rest) in codes(refused), starts(lab, rest, "etcd")) == (True, before)


@pytest.mark.cluster("native", nodes=5)
@pytest.mark.dirty
def test_five_members_can(lab):
    dead, rest, before = paused_with_one_dead(lab, lab.masters)
    for host in rest:  # While a member is dead, the former leader's etcd 3.4 may not stop until it is killed.
        lab.write(host, "/etc/systemd/system/etcd.service.d/stop.conf", "[Service]\nTimeoutStopSec=3\n")
        lab.on(host, "systemctl daemon-reload")

    with lab.writing() as writes:
        done = answer(lab.run(roll(lab.masters, "--resume", "--skip", dead)))

    assert (done["skipped"], writes.lost, writes.leader_changes) == ([dead], [], 1)
    assert set(starts(lab, rest, "etcd")).isdisjoint(before)
    assert (lab.kind.etcdctl(lab, rest[0], "get /fabroll/lock"), traces(lab)) == ("", {})
