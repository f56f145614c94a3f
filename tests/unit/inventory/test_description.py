import json

import pytest

from fabroll.inventory.roster import parse_hosts
from tests.unit.stand_ins import describe


def test_each_value_comes_with_its_origin(write):
    content = "[masters]\nm1:2222 fabroll_units=a,b\nm2\n[lb]\nlb1"
    shown = describe({"inventory": write("hosts", content), "until": "1h"}, {}, parse_hosts("m1"))
    assert json.loads(json.dumps(shown)) == shown
    assert (shown["targets"], shown["peers"], shown["balancers"]) == (["m1"], ["m2"], ["lb1"])
    assert shown["groups"]["all"] == ["m1", "m2", "lb1"]
    m1 = shown["hosts"]["m1"]
    assert m1["settings"]["units"] == {"value": ["a", "b"], "origin": "fabroll_units at hosts:2"}
    assert (m1["login"]["port"], m1["login_origins"]["port"]) == (2222, "the port at hosts:2")


def test_groups_are_shown_without_a_default_group(write):
    shown = describe({"inventory": write("hosts", "[web]\nw1")}, {})
    assert (shown["groups"]["web"], shown["targets"]) == (["w1"], [])
    assert "--group" in shown["warnings"][0]


@pytest.mark.parametrize(
    "variable",
    [
        "ansible_password=hunter2",
        "ansible_become_pass=hunter2",
        "openshift_master_cluster_password=hunter2",
        "openshift_http_proxy=http://u:hunter2@proxy:3128",
        "openshift_http_proxy=http://u:a@b/c hunter2@proxy",
        "openshift_https_proxy=u@corp:hunter2@proxy:3128",
        "fabroll_health_url=http://localhost/?token=hunter2",
        "fabroll_health_command=mysqladmin -phunter2 ping",
        "ansible_ssh_common_args=-o ProxyCommand='sshpass -p hunter2 ssh -W %h:%p j'",
    ],
)
def test_no_secret_is_shown(write, variable):
    shown = describe({"inventory": write("hosts", f"[masters]\nm1\n[masters:vars]\n{variable}")}, {})
    assert shown["targets"] == ["m1"]
    assert "hunter2" not in json.dumps(shown)


def test_the_rest_of_a_proxy_url_is_shown():
    shown = describe({"http_proxy": "http://u:p@proxy:3128"}, {}, parse_hosts("a"))
    assert shown["hosts"]["a"]["settings"]["http_proxy"]["value"] == "http://***@proxy:3128"
