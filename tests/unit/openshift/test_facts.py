import json

import pytest

from fabroll.clusters.openshift import Masters
from fabroll.clusters.openshift.facts import master_facts
from fabroll.hosts.facts import parse_facts
from fabroll.hosts.host import Host
from fabroll.hosts.survey import Survey
from fabroll.inventory.roster import Entry, Login, Roster
from tests.unit.stand_ins import settings_of, unit


def survey_of(units=(), fact=None, files="", roster=None, hosts=("m1",), cib="", **settings):
    entries = tuple(Entry(host, Login(host), settings_of(**settings)) for host in hosts)
    probed = {
        "addresses": "2: eth0 inet 192.0.2.11/24 scope global eth0",
        "openshift.units": "\n".join(units),
        "openshift.fact": fact if isinstance(fact, str) else json.dumps(fact or {}),
        "openshift.files": files,
        "pacemaker.corosync": cib and "totem {}",
        "pacemaker.cib": cib,
    }
    return Survey(
        Roster(settings_of(**settings), entries, **(roster or {})),
        {entry.name: Host(entry, None) for entry in entries},
        {host: parse_facts({**probed, "fqdn": f"{host}.internal"}) for host in hosts},
        {},
    )


def facts_of(*arguments, **options):
    return master_facts(survey_of(*arguments, **options))["m1"]


def test_a_host_that_says_nothing_has_defaults_and_is_no_master():
    facts = facts_of()
    assert (facts.hostname, facts.public_hostname) == ("m1.internal", "m1.internal")
    assert (facts.ip, facts.public_ip, facts.api_port) == ("192.0.2.11", "192.0.2.11", 8443)
    assert (facts.cluster_id, facts.deployment_type, facts.service_prefix) == ("default", "origin", "origin")
    assert (facts.atomic, facts.containerized, facts.layout, facts.cluster_method) == (
        False,
        False,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("deployment_type", "prefix"),
    [
        ("origin", "origin"),
        ("enterprise", "openshift"),
        ("openshift-enterprise", "atomic-openshift"),
        ("online", "atomic-openshift"),
    ],
)
def test_the_prefix_follows_from_the_deployment_type(deployment_type, prefix):
    assert facts_of(deployment_type=deployment_type).service_prefix == prefix
    assert facts_of(fact={"common": {"deployment_type": deployment_type}}).service_prefix == prefix


def test_without_a_fact_file_the_units_in_use_give_the_prefix():
    facts = facts_of([unit("origin-master", "inactive", "disabled"), unit("atomic-openshift-master-api")])
    assert (facts.service_prefix, facts.deployment_type) == ("atomic-openshift", "openshift-enterprise")


def test_settings_outrank_the_fact_file_which_outranks_the_host():
    stored = {
        "common": {"hostname": "stored", "public_ip": "198.51.100.1", "service_type": "origin", "ip": ""},
        "master": {"api_port": "443", "cluster_hostname": "api", "cluster_method": "native", "ha": False},
    }
    facts = facts_of(fact=stored, hostname="given", cluster_id="prod")
    assert (facts.hostname, facts.public_hostname, facts.cluster_id) == ("given", "given", "prod")
    assert (facts.ip, facts.public_ip, facts.api_port) == ("192.0.2.11", "198.51.100.1", 443)
    assert (facts.cluster_hostname, facts.cluster_method, facts.master_count) == ("api", "native", 1)


def test_a_fact_file_saved_on_windows_reads_the_same():
    text = json.dumps({"master": {"api_port": 443}}, indent=2)
    assert facts_of(fact="\ufeff" + text.replace("\n", "\r\n")) == facts_of(fact=text)


@pytest.mark.parametrize("text", ["{", "[]", '{"common": 3, "master": {"api_port": [1]}}', "[" * 100_000])
def test_a_broken_fact_file_leaves_the_defaults(text):
    assert facts_of(fact=text).api_port == 8443


def test_a_fact_file_that_is_not_json_is_a_warning():
    *_, finding = Masters.discover(survey_of(fact="{"), [])
    assert (finding.code, finding.severity) == ("bad-fact-file", "warning")


def test_atomic_implies_containerized():
    facts = facts_of(files="/run/ostree-booted", containerized=False)
    assert (facts.atomic, facts.containerized) == (True, True)


def test_the_no_proxy_list_gains_the_clusters_own_hosts_and_no_password_is_shown():
    given = {"http_proxy": "http://ops:s3/cret@proxy:3128", "no_proxy": (".corp",), "hosts": ("m1", "m2")}
    facts = facts_of(roster={"groups": {"nodes": ("node1",)}}, **given)
    assert facts.no_proxy == (".corp", "node1", "m1.internal", "m2.internal")
    assert facts.http_proxy == "http://***@proxy:3128"
    assert facts_of(generate_no_proxy_hosts=False, **given).no_proxy == (".corp", "m1.internal")


@pytest.mark.parametrize(
    ("host", "layout"),
    [
        ({"units": [unit("origin-master")]}, "single"),
        ({"units": [unit("origin-master-api", "failed", "disabled")]}, "split"),
        ({"units": [unit("origin-master-api", "inactive")]}, "split"),
        ({"units": [unit("origin-master", "inactive", "disabled")]}, None),
        ({"files": "/usr/local/bin/master-restart"}, "static-pods"),
        (
            {"units": [unit("origin-master", "failed", "disabled")], "cib": 'type="origin-master"'},
            "pacemaker",
        ),
        ({"cluster_method": "native"}, "split"),
        ({"deployment_type": "origin"}, "single"),
        ({"deployment_type": "origin", "roster": {"groups": {"masters": ("other",)}}}, None),
    ],
)
def test_the_layout(host, layout):
    assert facts_of(**host).layout == layout


def test_a_pacemaker_method_without_pacemaker_is_refused():
    (finding,) = Masters.discover(survey_of(cluster_method="pacemaker"), [])
    assert (finding.code, finding.severity) == ("not-pacemaker", "error")


@pytest.mark.parametrize(
    ("name", "master_count", "code"),
    [
        ("origin-master", None, "outage"),
        ("origin-master", 3, "no-peers"),
        ("origin-master-api", None, "no-peers"),
        ("origin-master-api", 1, "outage"),
    ],
)
def test_a_lone_master_is_an_outage_only_where_it_is_known_to_be_alone(name, master_count, code):
    (masters,) = Masters.discover(
        survey_of([unit(name)], roster={"masters": ("m1", "m2", "m3")[: master_count or 0]}), []
    )
    assert [finding.code for finding in masters.may_leave(["m1"])] == [code]


def test_a_batch_of_every_master_is_refused(mocker):
    mocker.patch("fabroll.clusters.openshift.master.Master.check_installed", return_value=[])
    (masters,) = Masters.discover(survey_of([unit("origin-master-api")], hosts=("m1", "m2")), [])
    for findings in (masters.may_leave(["m1", "m2"]), masters.forecast([["m1", "m2"]]).findings):
        assert [(finding.code, finding.severity) for finding in findings] == [("no-peers", "error")]
