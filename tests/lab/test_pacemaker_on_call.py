"""Skipping, aborting, taking out and moving back, on real Pacemaker clusters."""

import pytest

from tests.lab.common import M1, M2, M3, MASTERS, answer, codes, fab, finished, read_until, roll, traces
from tests.lab.pacemaker_runs import observed
from tests.lab.pacemaker_setups import AGENTS, configured, location
from tests.lab.rig.addresses import address_of
from tests.lab.rig.software.cib import clone, primitive

pytestmark = pytest.mark.slow
GROUPS = pytest.mark.cluster("pacemaker", resources="groups", start_at_boot=False)

PATCH = ("--while-drained", "! rm /run/fail-once")
# Stateful, but with no score after a start for as long as the file is there.
LATE_AGENT = """\
#!/bin/sh
/usr/lib/ocf/resource.d/pacemaker/Stateful "$@" || exit
[ "$1" != start ] || [ ! -e /etc/late ] || crm_attribute --name master-db --lifetime reboot --delete
"""


@pytest.fixture
def elsewhere(lab, tmp_path):
    """Runs a command on a colleague's machine."""
    return lambda *arguments: lab.run(fab(*arguments), env={"XDG_STATE_HOME": str(tmp_path)})


def placement(lab):
    return [lab.kind.running_on(lab, f"app{number}") for number in (1, 2, 3)]


def serving(lab):
    """The nodes that may run resources, provided that all of those run."""
    assert all(placement(lab))
    nodes = lab.kind.status(lab).iterfind("nodes/node[@online='true'][@standby='false'][@pending='false']")
    return [node.get("name") for node in nodes]


def fail_in_the_patch(lab, hosts, *flags):
    """Returns the first host of the roll, which is left drained."""
    for host in hosts:
        lab.on(host, "touch /run/fail-once")
    (failed,) = answer(lab.run(roll(hosts, *PATCH, *flags)), 3)["failed"]
    for host in hosts:
        lab.on(host, "rm -f /run/fail-once")
    return failed


def peers_of(host):
    return "--peers", ",".join(it for it in MASTERS if it != host)


@GROUPS
def test_groups_end_where_they_began(lab):
    before = placement(lab)
    assert sorted(before) == [[host] for host in MASTERS]

    seen, document = observed(
        lab, "restart-services", "--units=pacemaker", "--restore-placement", *peers_of(M2), hosts=[M2]
    )

    assert (seen.replaced[M2], placement(lab), document["moved"]) == ({"pacemaker"}, before, [])


@GROUPS
@pytest.mark.parametrize("was_off", [False, True])
@pytest.mark.parametrize("standby", ["pcs node standby", "crm node standby", "crm_standby -v on --node"])
def test_a_standby_that_the_operator_sets_on_a_node_that_is_taken_out_stays(lab, elsewhere, standby, was_off):
    if was_off:
        lab.on(M1, f"crm_standby --node {M3} --update off")
    answer(lab.run(fab([M3], "take-out", *peers_of(M3))))

    lab.on(M1, f"{standby} {M3}")
    answer(elsewhere([M3], "put-back", *peers_of(M3)))

    assert (lab.kind.in_standby(lab), traces(lab)) == ([M3], {})
    lab.on(M1, f"pcs node unstandby {M3}")
    assert lab.kind.in_standby(lab) == []
    lab.on(M1, "cibadmin --delete-all --force --xpath //nodes/node/instance_attributes")


@GROUPS
def test_a_standby_until_the_reboot_that_is_set_during_the_patch_stays(lab):
    patch = ("--keep-pacemaker-running", "--while-drained", f"crm node standby {M3} reboot")

    seen, _ = observed(lab, "restart-services", "--units=pacemaker", *patch, *peers_of(M3), hosts=[M3])

    assert (seen.replaced[M3], lab.kind.in_standby(lab)) == ({"pacemaker"}, [M3])
    lab.on(M3, "crm_standby --delete --lifetime reboot")


@GROUPS
def test_a_node_is_put_back_after_a_power_cycle_that_did_not_start_its_stack(lab, elsewhere):
    before = lab.kind.configuration(lab)
    answer(lab.run(fab([M2], "take-out", *peers_of(M2))))
    lab.power_off(M2)
    assert answer(elsewhere(MASTERS, "status"), 2)["out_of_service"] == [M2]
    lab.power_on(M2)

    answer(elsewhere([M2], "put-back", *peers_of(M2)))

    assert (serving(lab), lab.kind.configuration(lab), traces(lab)) == (MASTERS, before, {})


@GROUPS
def test_with_a_stack_stopped_the_others_may_not_go_and_abort_starts_it(lab, elsewhere):
    before = lab.kind.configuration(lab)
    failed = fail_in_the_patch(lab, [M2, M3], "--units=nginx", "--peers", M1)

    with lab.watch() as seen:
        skipping = lab.run(roll([M2, M3], "--resume", "--skip", failed))
    refusal = answer(skipping, 2)
    answer(elsewhere(MASTERS, "abort", "--yes"))

    assert ("skipped-node-needed", failed) in codes(refusal)
    assert (seen.replaced, seen.failed_requests) == ({}, 0)
    assert (serving(lab), lab.kind.configuration(lab), traces(lab)) == (MASTERS, before, {})


@GROUPS
def test_with_a_node_only_in_standby_the_others_go_on(lab, elsewhere):
    before = lab.kind.configuration(lab)
    flags = ("--mode=system", "--keep-pacemaker-running", "--peers", M1)
    failed = fail_in_the_patch(lab, [M2, M3], *flags)

    seen = lab.observe(roll([M2, M3], "--resume", "--skip", failed))

    assert answer(seen)["done"] == seen.booted == sorted({M2, M3} - {failed})
    assert lab.kind.in_standby(lab) == [failed]
    answer(elsewhere([failed], "put-back", *peers_of(failed)))
    assert (lab.kind.configuration(lab), traces(lab)) == (before, {})


@GROUPS
def test_a_resumed_run_waits_for_a_score_that_is_not_set_yet(lab):
    for host in MASTERS:
        lab.write(host, f"{AGENTS}/Late", LATE_AGENT, 0o755)
    database = clone(primitive("db", "ocf:lab:Late"), promotable="true")
    with configured(lab, "resources", database), configured(lab, "constraints", location("db-clone", M1, 99)):
        fail_in_the_patch(lab, [M3], "--units=pacemaker", *peers_of(M3))
        lab.on(M3, "touch /etc/late")

        run = lab.popen(roll([M3], "--resume"))
        read_until(run, f"the promotion score of db on {M3} is not set")
        lab.on(M3, "rm /etc/late && crm_attribute --name master-db --lifetime reboot --update 5")

        assert answer(finished(run))["done"] == [M3]
        lab.on(M1, "crm_resource --resource db-clone --meta -p target-role -v Stopped && crm_resource --wait")


@pytest.mark.dirty
@pytest.mark.cluster("pacemaker", resources="plain", nodes=5, fencing=True)
def test_of_five_nodes_one_may_be_dead_and_fenced(lab):
    hosts = [f"m{number}.example.com" for number in (4, 5)]
    flags = ("--mode=system", "--keep-pacemaker-running", "--peers", ",".join(MASTERS))
    dead = fail_in_the_patch(lab, hosts, *flags)
    lab.cut(dead)
    lab.eventually(lambda: any(dead in lab.on(it, "cat /var/log/fence_recorder.log; true") for it in MASTERS))
    lab.power_off(dead)

    seen = lab.observe(roll(hosts, "--resume", "--skip", dead))

    document = answer(seen)
    assert document["done"] == seen.booted == [host for host in hosts if host != dead]
    assert ("node-offline", dead) in codes(document, "warning")


@pytest.mark.dirty
@pytest.mark.cluster("paf")
def test_postgresql_leads_where_it_did_once_its_late_replica_streams(lab):
    primary = lab.answering()
    with lab.writing() as writes:
        fail_in_the_patch(lab, [primary], "--mode=system", "--restore-placement", *peers_of(primary))
        successor = lab.answering()
        rules = lab.on(successor, "psql -U postgres -Atc 'SHOW hba_file'")
        reload = "psql -U postgres -c 'SELECT pg_reload_conf()'"
        lab.on(
            successor, f"sed -i '1i host replication all {address_of(primary)}/32 reject' {rules} && {reload}"
        )

        run = lab.popen(roll([primary], "--resume"))
        read_until(run, f"the promotion score of pg on {primary} is -")
        lab.on(successor, f"sed -i 1d {rules} && {reload}")
        document = answer(finished(run))

    assert (document["done"], document["moved"], traces(lab)) == ([primary], [], {})
    assert (writes.leaders, writes.lost) == ([primary, successor, primary], [])
