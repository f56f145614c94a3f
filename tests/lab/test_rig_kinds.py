"""Each kind and option of the lab boots, and is what it says it is."""

import pytest

from tests.lab.common import M1, M2, M3
from tests.lab.rig import SUITES

pytestmark = [pytest.mark.slow, pytest.mark.dirty]


def case(name, kind, *values, **options):
    return pytest.param(*values or [name], marks=pytest.mark.cluster(kind, **options), id=name)


@pytest.mark.parametrize("suite", [case(suite, "pacemaker", suite=suite) for suite in SUITES])
def test_pacemaker_survives_a_reboot_of_its_active_node(lab, suite):
    active = lab.answering()

    with lab.watch() as seen:
        lab.reboot(active)
        lab.wait_until_healthy()

    assert (seen.booted, seen.failovers) == ([active], 1)
    assert suite in lab.on("m1", "cat /etc/os-release")
    assert "dc-deadtime" not in lab.kind.configuration(lab)
    assert lab.run_inside("m1", ["lab-python", "-c", "import fabric, ssl; print('ok')"]).stdout == "ok\n"


@pytest.mark.parametrize(
    "scheme",
    [
        *(case(suite, "native", "http", suite=suite) for suite in SUITES),
        *(case(f"{suite}-tls", "native", "https", suite=suite, etcd_tls=True) for suite in SUITES),
    ],
)
def test_etcd_keeps_its_writes_when_its_leader_reboots(lab, scheme):
    with lab.writing() as writes:
        lab.reboot(writes.leaders[0])
        lab.wait_until_healthy()

    assert len(writes.acknowledged) > 10
    assert (writes.lost, writes.leader_changes) == ([], 1)
    assert f"{scheme}://{lab.address('m2')}:2379" in lab.kind.etcdctl(lab, "m1", "member list")


@pytest.mark.cluster("native", etcd_tls=True)
def test_etcd_refuses_a_client_without_a_certificate(lab):
    ask = ["curl", "--silent", "--cacert", lab.ca_file, f"https://{M1}:2379/version"]

    assert lab.run(ask).returncode != 0
    assert "etcdserver" in lab.on(
        "m1", f"curl -sk --cert /etc/etcd/server.crt --key /etc/etcd/server.key {ask[-1]}"
    )


@pytest.mark.cluster("native")
def test_the_writer_notices_a_lost_row(lab):
    with lab.writing() as writes:
        lab.kind.etcdctl(lab, "m1", f"del rows/{writes.acknowledged[0]}")

    assert writes.lost == writes.acknowledged[:1]


@pytest.mark.parametrize(
    "flag",
    [
        case("2Node", "pacemaker", nodes=2),
        case("AutoTieBreaker", "pacemaker", nodes=2, auto_tie_breaker=True),
        case("Qdevice", "pacemaker", nodes=2, quorum_device=True),
    ],
)
def test_two_nodes_decide_ties(lab, flag):
    assert flag in lab.on("m1", "corosync-quorumtool -s | grep Flags:").split()

    lab.power_off("m2")

    lab.eventually(lambda: lab.on("m1", "corosync-quorumtool -s | grep 'Nodes: *1'"))
    lab.eventually(lambda: lab.on("m1", "corosync-quorumtool -s | grep 'Quorate: *Yes'"))


@pytest.mark.cluster("pacemaker", start_at_boot=False, pcs_and_crmsh=False)
def test_a_bare_stack_stays_down_after_a_reboot(lab):
    lab.reboot("m2")

    assert lab.on("m2", "systemctl is-active corosync pacemaker", check=False).split() == ["inactive"] * 2
    assert lab.on("m2", "command -v pcs crm", check=False) == ""


@pytest.mark.cluster("pacemaker", fencing=True)
def test_fencing_is_recorded(lab):
    assert lab.kind.fenced(lab) == []

    lab.power_off("m3")

    assert lab.eventually(lambda: lab.kind.fenced(lab)) == [M3]


@pytest.mark.parametrize(
    "placement",
    [
        case(name, "pacemaker", placement, resources=name)
        for name, placement in {
            "plain": {"web": [M1]},
            "clone": {"web": [M1, M2, M3]},
            "promotable": {"stateful": [M1, M2, M3]},
            "groups": {"app1": [M1], "app2": [M2], "app3": [M3]},
        }.items()
    ],
)
def test_other_resources_run_with_nothing_of_openshift(lab, placement):
    assert {resource: lab.kind.running_on(lab, resource) for resource in placement} == placement
    assert lab.kind.running_on(lab, "virtual-ip") == [lab.answering()]
    assert "origin" not in lab.on("m1", "systemctl list-unit-files")


@pytest.mark.cluster("paf")
def test_postgresql_keeps_its_rows_when_its_primary_reboots(lab):
    with lab.watch() as seen, lab.writing() as writes:
        lab.on("m1", "crm_standby --update on")
        lab.eventually(lambda: writes.leader_changes)
        lab.reboot("m1")
        lab.on("m2", f"crm_standby --node {M1} --delete")
        lab.wait_until_healthy()

    assert (writes.lost, writes.leaders[0], writes.leader_changes) == ([], M1, 1)
    assert seen.answered_by == writes.leaders


@pytest.mark.cluster("web")
def test_a_web_server_in_maintenance_reboots_unnoticed(lab):
    lab.kind.tell_haproxy(lab, "set server web/w2 state maint")
    with lab.watch() as seen:
        lab.reboot("w2")

    assert lab.kind.server_states(lab) == {"w1": "UP", "w2": "MAINT", "w3": "UP"}
    assert (seen.failed_requests, seen.fewest_ready) == (0, 2)
    assert set(seen.answered_by) == {"w1.example.com", "w3.example.com"}


@pytest.mark.cluster("single")
def test_light_hosts_have_identities_of_their_own(lab):
    names = lab.add_light_hosts(200)
    script = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id"

    answers = [
        lab.run(["ssh", "-oBatchMode=yes", name, script]).stdout.split() for name in names[::40] + names[-1:]
    ]

    assert [hostname for hostname, *_ in answers] == names[::40] + names[-1:]
    assert len({word for answer in answers for word in answer}) == 3 * len(answers)
