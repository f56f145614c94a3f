"""One cluster, as Pacemaker's own tools print it in each of their views."""

from collections import Counter

import pytest

from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.status import Failure, Parent, Resource
from tests.unit.pacemaker.reading.outputs import SIMULATED, codes, output, placement, states

FULL_VIEWS = ["xml", "legacy.xml", "by-node.xml", "txt", "detail.txt", "by-node.txt"]


@pytest.mark.parametrize("view", [*FULL_VIEWS, "brief.txt"])
def test_every_view_gives_the_same_nodes_and_summary(view):
    status = read_status(output(f"healthy.{view}"))
    assert [(node.name, node.kind, node.state) for node in sorted(status.nodes, key=lambda n: n.name)] == [
        ("ash", "member", "online"),
        ("birch", "member", "online"),
        ("cedar", "member", "online"),
        ("edge", "remote", "online"),
        ("web-0", "guest", "online"),
        ("web-1", "guest", "online"),
    ]
    assert (status.dc, status.quorum, status.enabled_count) == ("ash", True, 30)
    assert status.not_understood == ()


@pytest.mark.parametrize("view", FULL_VIEWS)
def test_a_healthy_cluster_has_no_findings(view):
    assert codes(read_status(output(f"healthy.{view}"))) == set()


def test_xml_gives_each_instance_with_its_parents():
    resources = read_status(output("healthy.xml")).resources
    database = (Parent("db-clone", "clone", promotable=True),)
    storage = (Parent("storage-clone", "clone"), Parent("storage:0", "group"))
    assert Resource("till", "Started", ("cedar",), "systemd:till", (Parent("shop", "group"),)) in resources
    assert Resource("db", "Promoted", ("ash",), "ocf:pacemaker:Stateful", database) in resources
    assert Resource("retired", "Stopped", (), "systemd:retired", disabled=True) in resources
    assert [r.name for r in resources if r.parents == storage] == ["locks", "mount"]
    assert [r.nodes for r in resources if r.id == "httpd"] == [("web-0",), ("web-1",)]


def test_both_kinds_of_xml_give_one_status():
    assert read_status(output("healthy.xml")) == read_status(output("healthy.legacy.xml"))


@pytest.mark.parametrize("cluster", ["healthy", "troubled"])
def test_detailed_text_gives_the_same_resources_as_xml(cluster):
    text, xml = (read_status(output(f"{cluster}.{view}")) for view in ("detail.txt", "xml"))
    assert Counter(text.resources) == Counter(xml.resources)


@pytest.mark.parametrize("view", ["xml", "txt"])
def test_grouping_by_node_lists_nothing_twice(view):
    whole, grouped = (read_status(output(name)) for name in ("healthy.xml", f"healthy.by-node.{view}"))
    connections = {("web-0", "Started", "ash"), ("web-1", "Started", "birch")}  # Text leaves these out.
    assert placement(grouped.resources) >= placement(whole.resources) - connections
    assert [resource.nodes for resource in grouped.instances_of("db")].count(("ash",)) == 1


def test_plain_text_names_a_cloned_group_and_a_replica_in_place_of_their_members():
    status = read_status(output("healthy.txt"))
    assert placement(status.instances_of("storage-clone")) == {
        ("storage", "Started", node) for node in ("ash", "birch", "cedar")
    }
    assert placement(status.instances_of("web")) == {
        ("web-0", "Started", "ash"),
        ("web-1", "Started", "birch"),
    }


def test_brief_text_names_resources_by_their_agent():
    status = read_status(output("healthy.brief.txt"))
    assert placement(status.instances_of("shop")) == {
        ("IPaddr2", "Started", "cedar"),
        ("till", "Started", "cedar"),
    }
    assert [resource.role for resource in status.instances_of("retired")] == ["Stopped"]


@pytest.mark.parametrize("view", ["xml", "txt", "detail.txt"])
def test_every_view_shows_the_same_trouble(view):
    status = read_status(output(f"troubled.{view}"))
    assert states(status).items() >= {"ash": "standby", "birch": "unclean", "cedar": "online"}.items()
    assert "web-1" not in states(status)
    assert status.failures == (Failure("till", "monitor", "cedar", "not running: Simulated action result"),)
    assert codes(status) == {"node-standby", "node-unclean", "resource-failed", "old-failure"}


@pytest.mark.parametrize("view", ["crm_mon-legacy.xml", "crm_mon.txt", "pcs-status.txt"])
@pytest.mark.parametrize("release", ["bullseye", "bookworm", "trixie"])
def test_a_running_cluster_reads_the_same_in_every_view(release, view):
    live = SIMULATED.with_name("live")
    xml, other = (read_status((live / f"{release}-{name}").read_text()) for name in ("crm_mon.xml", view))
    assert placement(other.resources) == placement(xml.resources) != set()
    assert (states(other), other.dc, other.quorum) == (states(xml), xml.dc, True)
    assert codes(other) <= {"fencing-off"}
