"""Health checks and leader commands that do not tell one host from another."""

from dataclasses import replace

import pytest

from fabroll.clusters.generic import Generic
from fabroll.clusters.generic.nginx import NGINX_PROBE, passed_on_to
from fabroll.extension import PeerCode, why_unhealthy
from fabroll.model.commands import Output
from tests.unit.host_tree import Tree
from tests.unit.stand_ins import Machine, survey_of

HOSTS = ["w1", "w2", "w3"]
LB, FAR = "192.0.2.20", "203.0.113.9"
ELSEWHERE, DOUBTFUL = "health-check-elsewhere", "health-check-doubtful"


def findings(answer, own=lambda number: {}, targets=3, **settings):
    """`answer` and `own` take a host's number, and give the output of its commands and its own settings."""
    machines = [
        Machine(f"w{n}", (f"192.0.2.{n}",), lambda command, n=n: answer(n), settings=own(n))
        for n in (1, 2, 3)
    ]
    balancers = [Machine("lb", (LB,), None)]
    survey = survey_of(machines[:targets], peers=machines[targets:], balancers=balancers, **settings)
    (cluster,) = Generic.discover(survey, [])
    cluster.standing(HOSTS[:targets])
    found = cluster.forecast([[host] for host in HOSTS[:targets]]).findings
    return [(finding.code, finding.host) for finding in found]


@pytest.mark.parametrize(
    ("url", "answerer", "refused"),
    [
        ("http://lb/", LB, HOSTS),
        ("http://round-robin/", "203.0.113.#", HOSTS),
        ("http://w1/", "192.0.2.1", ["w2", "w3"]),
        ("http://{host}.wildcard/", FAR, HOSTS),
        ("http://lb/about/{host}", LB, []),
        ("http://w#.wildcard/", LB, HOSTS),
        ("http://localhost/", "127.0.0.1", []),
        ("http://{host}/", "192.0.2.#", []),
        ("http://monitor/?of={host}", FAR, []),
        ("http://lb:800#/", LB, []),
        ("http://public-#/", "203.0.113.#", []),
    ],
)
def test_who_may_answer_a_url(url, answerer, refused):
    def answer(n):
        return Output(0, f"ok\n192.0.2.{n} {answerer.replace('#', str(n))} 200")

    found = findings(answer, lambda n: {"health_url": url.replace("#", str(n))})

    assert found == [(ELSEWHERE, host) for host in refused]


@pytest.mark.parametrize(
    ("command", "code", "hosts"),
    [
        ("curl -f http://user:secret@lb:80/", ELSEWHERE, HOSTS),
        ("wget -q 192.0.2.1", ELSEWHERE, ["w2", "w3"]),
        ("pgrep app && curl -f http://lb/", DOUBTFUL, HOSTS),
        ("pg_isready -h lb", DOUBTFUL, HOSTS),
        ('curl -f "http://lb/$FABROLL_HOST"', None, []),
        ("etcdctl --endpoints http://w1,http://w2,http://w3 endpoint health", None, []),
        ("systemctl is-active lb", None, []),
        ("curl -fs lb/healthz", ELSEWHERE, HOSTS),
        ("nc -z lb 80", ELSEWHERE, HOSTS),
        ("curl -f http://lb/hostname", ELSEWHERE, HOSTS),
        ("curl -f http://lb/localhost/w1", ELSEWHERE, HOSTS),
        ("curl -f http://lb/ >/dev/null 2>&1 || exit 1", ELSEWHERE, HOSTS),
        ("curl -f 'http://lb/h?a=1&hostname=2'", ELSEWHERE, HOSTS),
        ("sh -c 'curl -f lb'", ELSEWHERE, HOSTS),
        ("curl -f http://lb/ | grep -q ok", DOUBTFUL, HOSTS),
        ("curl -f http://lb/ # it's up", ELSEWHERE, HOSTS),
        ("curl -f http://www.example.com/healthz", DOUBTFUL, HOSTS),
        ("timeout 5 curl -fs www.example.com/healthz", DOUBTFUL, HOSTS),
        ("curl -f http://lb.example.com/", DOUBTFUL, HOSTS),
        ("curl -f http://203.0.113.9/", DOUBTFUL, HOSTS),
        ("curl -f 'http://[2001:db8::1]/'", DOUBTFUL, HOSTS),
        ("curl -f http://w1.example.com/", DOUBTFUL, ["w2", "w3"]),
        ("curl -f -H 'Host: www.example.com' localhost/up", None, []),
        ("curl -f --resolve www.example.com:443:127.0.0.1 https://www.example.com/", None, []),
        ("curl -f --unix-socket /run/app.sock http://app/up", None, []),
        ("curl -f 'http://[::1]:80/'", None, []),
        ("curl -f http://0.0.0.0:80/", None, []),
        ("curl -f http://$(hostname -f)/", None, []),
        ("curl -f http://lb/`/bin/hostname`", None, []),
        ('. /etc/app.env; curl -m 2.5 --cacert ca.pem "https://app-$N/" >out.txt', None, []),
        ("crictl -r unix://run/crio.sock info", None, []),
    ],
)
def test_what_the_text_of_a_command_tells(command, code, hosts):
    assert findings(lambda n: Output(0), health_command=command) == [(code, host) for host in hosts]


@pytest.mark.parametrize(
    ("leaders", "targets", "expected"),
    [
        ([], 3, "undecided"),
        ([], 1, "undecided"),
        ([1, 2, 3], 3, "undecided"),
        ([1, 2, 3], 1, "undecided"),
        ([1, 2], 3, "doubtful"),
        ([2], 3, None),
        ([1], 1, None),
        ([3], 1, None),
    ],
)
def test_how_many_leaders_a_command_names(leaders, targets, expected):
    found = findings(lambda n: Output(int(n not in leaders)), targets=targets, leader_command="leads")
    assert found == ([(f"leader-command-{expected}", None)] if expected else [])


@pytest.mark.parametrize(
    ("url", "answerer"),
    [("http://lb/up?from={host}", LB), ("http://{host}.apps.example.com/", "203.0.113.#")],
)
def test_a_url_in_which_the_host_may_make_no_difference(url, answerer):
    def answer(n):
        return Output(0, f"ok\n192.0.2.{n} {answerer.replace('#', str(n))} 200")

    assert findings(answer, health_url=url) == [(DOUBTFUL, host) for host in HOSTS]


def test_a_command_of_one_host_may_name_an_unknown_machine():
    assert findings(lambda n: Output(0), lambda n: {"health_command": f"curl http://public-{n}/"}) == []


@pytest.mark.parametrize(
    ("targets", "unset", "silent", "code", "ending"),
    [
        (3, "w3", None, "undecided", "w1, w2, and is not set for w3"),
        (2, "w3", None, "doubtful", "w1, w2, and is not set for w3"),
        (2, None, "w3", "doubtful", "w1, w2, and w3 could not be asked"),
        (3, None, "lb", "undecided", "w1, w2, w3"),
    ],
)
def test_who_was_not_asked_for_the_leader(targets, unset, silent, code, ending):
    machines = [
        Machine(it, (), lambda command: Output(1), settings={} if it == unset else {"leader_command": "x"})
        for it in HOSTS
    ]
    survey = survey_of(machines[:targets], peers=machines[targets:], balancers=[Machine("lb", (LB,), None)])
    if silent:
        facts = {host: it for host, it in survey.facts.items() if host != silent}
        survey = type(survey)(
            survey.roster, survey.hosts, facts, {silent: PeerCode.UNHEALTHY.finding(silent, "")}
        )
    (cluster,) = Generic.discover(survey, [])

    (found,) = cluster.forecast([[host] for host in HOSTS[:targets]]).findings

    assert (found.code, found.message.partition("fails on ")[2]) == (f"leader-command-{code}", ending)


def test_a_pipeline_whose_tool_one_host_lacks():
    outputs = {
        1: Output(0),
        2: Output(1, "", "sh: 1: leads: not found\n"),
        3: Output(1, "", "key not found\n"),
    }
    assert findings(outputs.get, leader_command="leads | grep yes") == [("leader-command-doubtful", "w2")]


@pytest.mark.parametrize(
    ("port", "path", "places"),
    [(80, "/", ["w1", "192.0.2.2"]), (80, "/own", ["127.0.0.1"]), (81, "/", ["w3"]), (82, "/", [])],
)
def test_where_nginx_passes_a_request(tmp_path, port, path, places):
    tree = Tree(tmp_path)
    tree.write("etc/nginx/conf.d/all.conf", "upstream all {\n server w1:80 backup; server 192.0.2.2;\n}\n")
    tree.write(
        "etc/nginx/sites-enabled/site",
        """server {
          listen [::]:80 default_server;  # listen 82;
          location = /own { proxy_pass http://127.0.0.1:8080/hunter2; }
          location / { proxy_pass http://all; }
        }
        server { listen 81; proxy_pass w3:80; }""",
    )
    probed = tree.probe(NGINX_PROBE.replace("/run/nginx.pid", str(tree.write("pid", "7"))))

    assert ([it for it in passed_on_to(probed, port, path) if it], "hunter2" in probed) == (places, False)


def test_a_login_address_behind_nat_is_asked_at_the_hosts_own():
    def answer(command):
        is_own = "public:80:192.0.2.1" in command
        return Output(0, "\n192.0.2.1 192.0.2.1 503" if is_own else f"\n192.0.2.1 {FAR} 200")

    survey = survey_of([Machine("w1", ("192.0.2.1",), answer)], health_url="http://public/")
    host = survey.hosts["w1"]
    host.entry = replace(host.entry, login=replace(host.entry.login, address="public"))

    assert why_unhealthy(host, survey.facts["w1"]) == "http://public/ answers 503"
