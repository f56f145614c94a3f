"""The grammar of text statuses, above all the forms that current tools no longer print."""

import pytest

from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.status import Failure, FenceAction, Node, Parent, Resource
from fabroll.model.errors import UsageError
from tests.unit.pacemaker.reading.outputs import codes, placement, states

PCS_0_9 = """\
Cluster name: shop
WARNING: no stonith devices and stonith-enabled is not false
Last updated: Mon Jan  4 10:00:00 2016
Stack: corosync
Current DC: birch (2) - partition with quorum
Version: 1.1.12-a14efad
3 Nodes configured
5 Resources configured

Node cedar (3): standby
Online: [ birch ]
OFFLINE: [ ash ]

Full list of resources:

 Master/Slave Set: disk-ms [disk]
     Masters: [ birch ]
     Slaves: [ cedar ]
     Stopped: [ ash ]
 Resource Group: shop
     address\t(ocf::heartbeat:IPaddr2):\tStarted birch
 till\t(systemd:till):\tStarted birch

Node Attributes:
* Node birch (2):
    + master-disk    : 10000

Failed actions:
    till_start_0 on cedar 'unknown error' (1): call=9, status=Timed Out, exit-reason='none', queued=0ms

PCSD Status:
  ash: Online
  birch: Online
"""


def resources(body):
    status = read_status(f"Online: [ a b ]\n\nFull list of resources:\n{body}")
    assert status.not_understood == ()
    return status.resources


def test_the_flat_layout():
    status = read_status(PCS_0_9)
    assert states(status) == {"ash": "offline", "birch": "online", "cedar": "standby"}
    assert placement(status.instances_of("disk-ms")) == {
        ("disk", "Promoted", "birch"),
        ("disk", "Unpromoted", "cedar"),
    }
    assert [resource.id for resource in status.instances_of("shop")] == ["address"]
    assert status.failures == (Failure("till", "start", "cedar", "unknown error"),)
    assert codes(status) == {"node-offline", "node-standby", "old-failure"}


@pytest.mark.parametrize(
    ("line", "dc", "quorum"),
    [
        ("NONE", None, None),
        ("a - partition WITHOUT quorum", "a", False),
        ("a (1) (version 1.1.23-1.el7) - partition with quorum", "a", True),
        ("a (version 2.1.7) - MIXED-VERSION partition with quorum", "a", True),
    ],
)
def test_the_dc_line(line, dc, quorum):
    status = read_status(f"Current DC: {line}")
    assert (status.dc, status.quorum, status.dc_printed) == (dc, quorum, True)


@pytest.mark.parametrize(
    ("line", "enabled"),
    [
        ("3 nodes and 7 resources configured", 7),
        ("2 nodes and 7 resources configured: 2 resources DISABLED and 0 BLOCKED from being started", 5),
        ("1 resource instance configured (1 DISABLED)", 0),
        ("9 resources configured (2 DISABLED, 1 BLOCKED from starting due to failure)", 7),
    ],
)
def test_the_count_of_resources(line, enabled):
    assert read_status(line).enabled_count == enabled


@pytest.mark.parametrize(
    ("explanation", "maintenance"),
    [("not attempt to start, stop or recover services", True), ("keep all resources stopped", False)],
)
def test_the_banner_means_maintenance_mode_unless_it_says_otherwise(explanation, maintenance):
    status = read_status(f"   *** Resource management is DISABLED ***\n The cluster will {explanation}")
    assert status.maintenance_mode is maintenance


@pytest.mark.parametrize(
    ("line", "node"),
    [
        ("Online: [ a (1) ]", Node("a", True, id="1")),
        ("RemoteOFFLINE: [ a ]", Node("a", False, "remote")),
        ("GuestOnline: [ a@host ]", Node("a", True, "guest")),
        ("Containers: [ a:vm ]", Node("a", True, "guest")),
        ("ContainerNode a:vm: standby", Node("a", True, "guest", standby=True)),
        ("GuestNode a@: OFFLINE (standby)", Node("a", False, "guest", standby=True)),
        ("Node a: pending", Node("a", False, pending=True)),
        ("Node a: UNCLEAN (online)", Node("a", True, unclean=True)),
        ("Node a: standby (on-fail)", Node("a", True, standby=True, standby_on_fail=True)),
        ("Node a: OFFLINE (maintenance)", Node("a", False, maintenance=True)),
        ("Node a (7): online (health is RED), feature set <3.15.1", Node("a", True, id="7", health="red")),
        (
            "Node a: standby (with active resources) (health is YELLOW)",
            Node("a", True, standby=True, health="yellow"),
        ),
    ],
)
def test_node_lines(line, node):
    assert read_status(line).nodes == (node,)


@pytest.mark.parametrize(
    ("state", "role", "nodes", "facts"),
    [
        ("Master a", "Promoted", "a", {}),
        ("Starting a", "Starting", "a", {"pending": "start"}),
        ("Started a (Monitoring)", "Started", "a", {"pending": "monitor"}),
        ("FAILED a", "Started", "a", {"failed": True}),
        ("FAILED Master a (unmanaged)", "Promoted", "a", {"failed": True, "managed": False}),
        ("FAILED (failure ignored)", "Stopped", "", {"failed": True}),
        ("Started (blocked) [ a b ]", "Started", "ab", {"blocked": True, "managed": False}),
        (" ORPHANED Started a", "Started", "a", {"orphaned": True}),
        ("(target-role:Stopped) Stopped", "Stopped", "", {"disabled": True}),
        ("Stopped (disabled, maintenance)", "Stopped", "", {"disabled": True, "managed": False}),
        ("Slave a (target-role:Slave)", "Unpromoted", "a", {"kept_unpromoted": True}),
        ("Stopped a (LOCKED)", "Stopped", "", {}),
        ("Stopped (not installed)  (disabled)", "Stopped", "", {"disabled": True}),
        ("Started a (the till (new) [do not move])", "Started", "a", {}),
    ],
)
def test_resource_lines(state, role, nodes, facts):
    expected = Resource("r", role, tuple(nodes), "ocf:x:y", **facts)
    assert resources(f" r\t(ocf::x:y):\t{state}") == (expected,)


@pytest.mark.parametrize(
    ("heading", "parent"),
    [
        ("Resource Group: p (1 member inactive):", Parent("p", "group")),
        ("Clone Set: p [r] (unique) (unmanaged)", Parent("p", "clone")),
        ("Clone Set: p [r] (promotable, unique):", Parent("p", "clone", promotable=True)),
        ("Docker container set: p [registry:5000/image:1]", Parent("p", "bundle")),
        ("podman container: p [image] (unique)", Parent("p", "bundle")),
    ],
)
def test_headings_of_collectives(heading, parent):
    inside, outside = resources(f" {heading}\n   r (lsb:r): Started a\n s (lsb:s): Started a")
    assert (inside.parents, outside.parents) == ((parent,), ())


def test_a_failed_instance_of_a_promotable_clone_is_unpromoted():
    (instance,) = resources(" Master/Slave Set: ms [db]\n     db (ocf::x:db): FAILED a")
    assert (instance.role, instance.failed) == ("Unpromoted", True)


def test_notes_on_a_list_of_instances_apply_to_each():
    found = resources(
        " Master/Slave Set: ms [db]\n  Slaves (target-role): [ a ]\n  Stopped (disabled): [ b ]"
    )
    assert [(r.nodes, r.kept_unpromoted, r.disabled) for r in found] == [
        (("a",), True, False),
        ((), False, True),
    ]


def test_a_clone_with_no_line_below_it_is_stopped():
    found = resources(" Clone Set: one-clone [one]\n Clone Set: two-clone [two] (disabled)")
    assert [(r.id, r.role, r.disabled) for r in found] == [
        ("one", "Stopped", False),
        ("two", "Stopped", True),
    ]


def test_a_clone_keeps_its_instances_when_the_indentation_is_lost():
    found = resources("Clone Set: c [r]\nr (lsb:r): FAILED a\nStarted: [ b ]\ns (lsb:s): Started a")
    assert [(resource.id, resource.cloned) for resource in found] == [("r", True), ("r", True), ("s", False)]


def test_a_replica_whose_container_is_down_names_no_node():
    (replica,) = resources(" Container bundle: b [image]\n   b-0 (lsb:r): Started")
    assert (replica.role, replica.nodes) == ("Started", ())


def test_a_resource_belongs_to_the_node_above_it_only_up_to_a_blank_line():
    status = read_status("Node a: online\n\tr\t(lsb:r):\tStarted\n\n s (lsb:s): FAILED")
    assert {resource.id: resource.nodes for resource in status.resources} == {"r": ("a",), "s": ()}


@pytest.mark.parametrize(
    ("entry", "action", "reason"),
    [
        (
            "my_db_stop_0 on a 'error' (1): call=8, exitreason='it's busy',\n  queued=0ms",
            "stop",
            "error: it's busy",
        ),
        ("my_db_monitor_10000 on a 'not running' (7): call=8, status='complete'", "monitor", "not running"),
        ("my_db 1m30s-interval monitor on a returned 'error' at Mon Jan  4", "monitor", "error"),
        ("my_db start on a returned 'error' because 'no disk' at Mon Jan  4", "start", "error: no disk"),
        ("my_db probe on a could not be executed (Timed Out)", "monitor", "could not be executed: Timed Out"),
    ],
)
def test_failed_actions(entry, action, reason):
    status = read_status(f"Failed Resource Actions:\n* {entry}")
    assert (status.failures, status.not_understood) == ((Failure("my_db", action, "a", reason),), ())


def test_fencing_that_has_not_succeeded():
    status = read_status("""
        Failed Fencing Actions:
          * turning off of a failed: delegate=, client=stonith_admin.1, origin=c
        Pending Fencing Actions:
          * reboot of b pending: client=pacemaker-controld.2, origin=c
        Fencing History:
          * reboot of c successful: delegate=a, last-failed='never'
    """)
    assert status.fence_actions == (FenceAction("off", "a", "failed"), FenceAction("reboot", "b", "pending"))


@pytest.mark.parametrize(
    ("context", "line"),
    [
        ("Online: [ a ]", "Node b: hibernating"),
        ("Online: [ a ]", "Asleep: [ b ]"),
        ("Online: [ a ]", "OFFLINE: [ b"),
        ("Online: [ a ]", "%%% 100% noise -> here $"),
        ("Current DC: NONE", "Node b: hibernating"),
        ("2 resources configured", "Current DC: a (version 2.1.5) - partition"),
        ("Active Resources:", "r (lsb:r): Levitating a"),
        ("Active Resources:", "r (lsb:r): Started"),
        ("Active Resources:", "r (lsb:r): Started a b"),
        ("Active Resources:", "Started: [ a ]"),
        ("Clone Set: c [r]", "Levitating: [ a ]"),
        ("Clone Set: c [r]", "something else"),
    ],
)
def test_a_line_that_is_not_understood_is_reported(context, line):
    status = read_status(f"{context}\n{line}")
    assert status.not_understood == (line,)
    assert "not-understood" in codes(status)


def test_a_failure_that_is_not_understood_is_reported():
    assert read_status("Online: [ a ]\nFailed Actions:\n* r broke").not_understood == ("r broke",)


def test_a_reported_line_is_short_and_printable():
    (shown,) = read_status("Online: [ a ]\n\x07" + "x" * 500).not_understood
    assert shown == "?" + "x" * 159 + "..."


def test_a_list_of_active_resources_may_hide_stopped_ones():
    header = (
        "Current DC: a - partition with quorum\n1 resource configured\nOnline: [ a ]\nActive resources:\n"
    )
    assert codes(read_status(header + " r (lsb:r): Started a")) == set()
    assert codes(read_status(header.replace("1 resource configured", "") + " r (lsb:r): Started a")) == {
        "stopped-unknown"
    }
    assert codes(read_status(header + " No active resources")) == {"resource-stopped"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n\n", "holds no output"),
        (
            "[root@a ~]# pcs status\nError: cluster is not currently running",
            '"Error: cluster is not currently',
        ),
        ("Node a: hibernating", '"Node a: hibernating"'),
        (PCS_0_9 + "[root@a ~]# pcs status\n" + PCS_0_9, "more than one status"),
    ],
)
def test_text_that_is_not_one_status_is_refused_with_the_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        read_status(text)
