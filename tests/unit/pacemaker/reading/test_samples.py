"""Other people's output, which is kept beside the checkout because of its licences."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from fabroll.clusters.pacemaker.health import judge_status
from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.reading.normalise import read_file
from fabroll.clusters.pacemaker.reading.simulation import read_simulation
from tests.unit.pacemaker.reading.outputs import codes, placement, states
from tests.unit.places import SAMPLES, needs_samples

pytestmark = needs_samples

LABELLED_STATES = {"unclean_offline": "unclean", "guest_online": "online", "remote_online": "online"}
HEALTHY_OPENSHIFT = {"healthy", "leftover-cli-prefer", "standby-with-active-resources"}


def each(pattern):
    paths = sorted(path for path in SAMPLES.glob(pattern) if not path.name.endswith(".cib.xml"))
    assert paths or not SAMPLES.is_dir(), f"no sample matches {pattern}"
    return pytest.mark.parametrize("path", paths, ids=[f"{path.parent.name}/{path.name}" for path in paths])


def status_in(path):
    return read_status(read_file(str(path)))


def assert_same_cluster(text, xml):
    """Text does not show a shutdown, nor the members of a cloned group or a bundle."""
    assert states(text) == {node.name: replace(node, shutdown=False).state for node in xml.nodes}
    folded = {r.parents[0].id for r in xml.resources if len(r.parents) > 1 or r.is_bundle_part}
    in_text, in_xml = (
        placement(r for r in status.resources if not r.pending and folded.isdisjoint(p.id for p in r.parents))
        for status in (text, xml)
    )
    assert in_text == in_xml
    assert Counter((r.name, r.pending) for r in text.resources if r.pending) == Counter(
        (r.name, r.pending) for r in xml.resources if r.pending
    )


def test_instances_that_are_starting_or_stopping_make_a_whole_cluster_unsafe():
    before = read_simulation(read_file(str(SAMPLES / "summaries/main/anon-instance-pending.summary"))).before
    assert list(states(before).values()) == ["online"] * 11
    assert {resource.pending for resource in before.resources} == {None, "start", "stop"}
    assert "action-pending" in codes(before)


@each("summaries/*/*.summary")
def test_summaries_agree_with_a_count_of_their_lines(path):
    text = path.read_text()
    simulation = read_simulation(text)
    headings = (
        r"(?im)^(?:current|revised) cluster status:|^transition summary:|^executing cluster transition:"
    )
    _, before, summary, executed, after = re.split(headings, text)
    assert [action.action for action in simulation.actions] == re.findall(r"\* (\S+)", summary)
    assert len(simulation.executed) == executed.count("* ")
    for status, printed in ((simulation.before, before), (simulation.after, after)):
        assert status.not_understood == ()
        listed = re.findall(r"(?:Online|OFFLINE|Containers): \[(.*)\]", printed)
        assert len(status.nodes) == len(" ".join(listed).split()) + len(
            re.findall(r"Node \S+.*: \w", printed)
        )
        primitives = [line for line in printed.splitlines() if "):\t" in line]
        stopped_orphans = sum("ORPHANED Stopped" in line for line in primitives)
        assert sum(r.agent is not None for r in status.resources) == len(primitives) - stopped_orphans
        running = re.findall(r"(?:Started|[pP]romoted|Masters|Slaves): \[(.*)\]", printed)
        assert sum(len(r.nodes) for r in status.resources if not r.agent) == len(" ".join(running).split())


@each("field/*.txt")
def test_field_reports_agree_with_their_labels(path):
    status, labels = status_in(path), json.loads(path.with_suffix(".json").read_text())
    assert (status.dc, status.quorum) == (labels["dc"], labels["quorum"])
    assert (status.maintenance_mode, status.not_understood) == (labels["maintenance_mode"], ())
    assert states(status) == {name: LABELLED_STATES.get(s, s) for name, s in labels["nodes"].items()}
    assert len(status.failures) == labels["failed_resource_actions"]
    assert len(status.fence_actions) == labels["failed_fencing_actions"]
    assert {(r.id, r.role, r.parents[0].id if r.parents else None) for r in status.resources} == {
        (r["id"], r["role"], r["parent"]) for r in labels["resources"]
    }
    assert placement(status.resources) == {
        (r["id"], r["role"], node)
        for r in labels["resources"]
        for node in r["nodes"]
        if r["role"] != "Stopped"
    }


@each("crm_mon/*/*")
def test_every_line_of_crm_mon_is_understood(path):
    status = status_in(path)
    assert status.not_understood == ()
    assert status.nodes or not judge_status(status).healthy


@each("crm_mon/generated-*/*.txt")
def test_text_agrees_with_both_kinds_of_xml(path):
    text, xml = status_in(path), status_in(path.with_suffix(".api.xml"))
    assert xml == status_in(path.with_suffix(".legacy.xml"))
    assert_same_cluster(text, xml)
    assert codes(text) == codes(xml) - {"fencing-off", "node-shutdown"}


@each("crm_mon/generated-*/openshift-*.api.xml")
def test_openshift_clusters_are_judged_as_their_names_say(path):
    name = path.name.removeprefix("openshift-").removesuffix(".api.xml")
    assert judge_status(status_in(path), ["m1", "m2", "m3"]).healthy is (name in HEALTHY_OPENSHIFT)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("crm_mon"), reason="crm_mon is not installed")
@each("cibs/*.xml")
def test_the_real_crm_mon_gives_one_cluster_in_text_and_xml(path):
    def view(*options):
        # XML includes tickets by default, and looking at them changes what crm_mon says of nodes.
        command = ["crm_mon", "-1", "-r", "--include=tickets", *options]
        result = subprocess.run(
            command, env=os.environ | {"CIB_file": str(path)}, capture_output=True, text=True
        )
        if result.returncode:
            pytest.skip("crm_mon cannot load this CIB")
        return read_status(result.stdout)

    xml = view("--output-as=xml")
    for text in (view(), view("--show-detail")):
        assert text.not_understood == ()
        assert_same_cluster(text, xml)
