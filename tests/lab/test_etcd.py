"""Rolls of hosts with real etcd members: 3.4 on bookworm, and 3.5 with client certificates on trixie."""

import pytest

from tests.lab.common import BALANCED, M1, M2, M3, MASTERS, answer, codes, roll
from tests.lab.rig.software.etcd import leader_among

PLAIN = pytest.mark.cluster("native")
CERTIFICATES = pytest.mark.cluster("native", suite="trixie", etcd_tls=True)
slow = pytest.mark.slow


def roll_masters(*flags, hosts=MASTERS):
    return roll(hosts, *BALANCED, *flags)


def leader(lab):
    return lab.eventually(lambda: leader_among(lab, MASTERS, tls=lab.kind.etcd_tls))


def loses_no_write_and_changes_leader_once(lab):
    first_leader = leader(lab)

    with lab.writing() as writes:
        seen = lab.observe(roll_masters("--mode", "system"))

    assert seen.returncode == 0, seen.stderr
    assert (sorted(seen.booted), seen.booted[-1], seen.most_powered_down) == (MASTERS, first_leader, 1)
    assert (writes.lost, writes.leader_changes, seen.failed_requests) == ([], 1, 0)


def refuses_with_a_member_stopped(lab):
    lab.on(M2, "systemctl stop etcd")

    seen = lab.observe(roll_masters("--mode", "system"))
    lab.on(M2, "systemctl start etcd")

    assert (seen.returncode, seen.booted, seen.replaced) == (2, [], {})
    assert ("etcd-member-unhealthy", M2) in codes(answer(seen, 2))
    assert set(lab.kind.server_states(lab).values()) == {"UP"}


def stops_when_a_member_dies_mid_run(lab):
    victim = leader(lab)  # It goes last, so it is still untouched after the first host.

    seen = lab.observe(
        roll_masters("--mode", "system", "--after-host", f"ssh root@{victim} systemctl stop etcd")
    )

    assert (seen.returncode, len(seen.booted), seen.failed_requests) == (3, 1, 0), seen.stderr
    assert ("etcd-member-unhealthy", victim) in codes(answer(seen, 3))


@PLAIN
class TestPlain:
    def test_a_roll_loses_no_write_and_changes_leader_once(self, lab):
        loses_no_write_and_changes_leader_once(lab)

    def test_a_stopped_member_is_refused(self, lab):
        refuses_with_a_member_stopped(lab)

    @slow
    def test_a_stopped_member_that_is_not_named_still_counts(self, lab):
        lab.on(M3, "systemctl stop etcd")

        seen = lab.observe(roll_masters("--mode", "system", hosts=[M1, M2]))
        lab.on(M3, "systemctl start etcd")

        assert (seen.returncode, seen.booted) == (2, [])
        assert ("etcd-member-unhealthy", None) in codes(answer(seen, 2))

    @slow
    def test_the_stopped_member_itself_may_be_rebooted(self, lab):
        lab.on(M2, "systemctl stop etcd")

        seen = lab.observe(roll_masters("--mode", "system", "--peers", f"{M1},{M3}", hosts=[M2]))

        assert (seen.returncode, seen.booted) == (0, [M2]), seen.stderr
        assert lab.on(M2, "systemctl is-active etcd") == "active"

    @slow
    def test_services_mode_neither_restarts_nor_minds_etcd(self, lab):
        lab.on(M2, "systemctl stop etcd")

        seen = lab.observe(roll_masters())
        lab.on(M2, "systemctl start etcd")

        assert (seen.returncode, sorted(seen.replaced)) == (0, MASTERS), seen.stderr
        assert not any("etcd" in units for units in seen.replaced.values())

    @slow
    def test_services_mode_restarts_etcd_when_asked(self, lab):
        with lab.writing() as writes:
            seen = lab.observe(roll_masters("--units", "etcd"))

        assert (seen.returncode, seen.replaced) == (0, {host: {"etcd"} for host in MASTERS}), seen.stderr
        assert (writes.lost, writes.leader_changes) == ([], 1)

    @slow
    @pytest.mark.dirty
    def test_a_member_that_dies_mid_run_stops_it(self, lab):
        stops_when_a_member_dies_mid_run(lab)


@slow
@CERTIFICATES
class TestWithClientCertificates:
    def test_a_roll_loses_no_write_and_changes_leader_once(self, lab):
        loses_no_write_and_changes_leader_once(lab)

    def test_a_stopped_member_is_refused(self, lab):
        refuses_with_a_member_stopped(lab)

    @pytest.mark.dirty
    def test_a_member_that_dies_mid_run_stops_it(self, lab):
        stops_when_a_member_dies_mid_run(lab)


@slow
@pytest.mark.dirty
@pytest.mark.parametrize("_", [pytest.param("3.4", marks=PLAIN), pytest.param("3.5", marks=CERTIFICATES)])
def test_etcdctl_does_where_the_gateway_is_off(lab, _):
    for host in MASTERS:
        lab.on(host, "echo ETCD_ENABLE_GRPC_GATEWAY=false >>/etc/default/etcd && systemctl restart etcd")
    first_leader = leader(lab)

    seen = lab.observe(roll_masters("--units", "etcd"))

    done = answer(seen)["done"]
    assert (seen.returncode, seen.replaced) == (0, {host: {"etcd"} for host in MASTERS}), seen.stderr
    assert done[-1] == first_leader != leader(lab)
