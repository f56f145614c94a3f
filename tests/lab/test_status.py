"""`status` from a machine with no journal, against what the balancer and the hosts themselves show."""

import shlex

import pytest

from tests.lab.common import (
    ALL_UP,
    BALANCED,
    W1,
    W2,
    W3,
    WEB,
    answer,
    fab,
    finished,
    read_until,
    roll,
    traces,
)

pytestmark = [pytest.mark.slow, pytest.mark.cluster("web")]

LB = BALANCED[1]


@pytest.fixture
def colleague(lab, tmp_path):
    return lambda argv: lab.run(argv, env={"XDG_STATE_HOME": str(tmp_path / "colleague")})


@pytest.fixture
def status(colleague):
    return lambda expected, *flags: answer(colleague(fab(WEB, "status", *BALANCED, *flags)), expected)


def test_a_killed_run_is_seen_from_another_machine_and_its_next_command_finishes_it(
    lab, colleague, status, tmp_path
):
    assert status(0)["runs"] == []
    hold = f'[ "$FABROLL_HOST" != {W2} ] || until [ -e /run/status-seen ]; do sleep 0.1; done'
    process = lab.popen(
        roll(WEB, "--units", "nginx", *BALANCED, "--ticket", "CHG-7", "--while-drained", hold)
    )
    read_until(process, f"{W2}: waiting for --while-drained")
    process.kill()
    finished(process)
    before = lab.kind.server_states(lab), traces(lab)

    seen = status(2)

    (run,) = seen["runs"]
    assert (run["ticket"], run["done"], run["in_hand"], run["untouched"]) == (
        "CHG-7",
        [W1],
        {W2: "patch"},
        [W3],
    )
    assert [host for host, state in before[0].items() if state != "UP"] == ["w2"]
    assert (seen["out_of_service"], len(seen["hosts_out"][W2]["reasons"]) > 1) == ([W2], True)
    assert ((lab.kind.server_states(lab), traces(lab)), list(tmp_path.rglob("*.jsonl"))) == (before, [])

    lab.on(W2, "touch /run/status-seen")
    assert (
        answer(colleague([*shlex.split(seen["next_command"]), "--json", "--while-drained", hold]))["done"]
        == WEB
    )
    lab.on(W2, "rm /run/status-seen")
    assert (status(0)["out_of_service"], lab.kind.server_states(lab)) == ([], ALL_UP)


def test_hosts_that_are_out_by_no_run_and_a_balancer_that_cannot_be_asked(lab, status):
    lab.on(W1, "systemctl stop nginx")
    lab.power_off(W3)
    lab.eventually(lambda: lab.kind.server_states(lab)["w1"] != "UP")
    seen = status(2)
    assert (seen["runs"], seen["out_of_service"]) == ([], [W1, W3])
    assert [seen["hosts_out"][host]["cause"] for host in (W1, W3)] == ["other", "no-answer"]

    lab.power_on(W3)
    lab.on(W1, "systemctl start nginx")
    lab.wait_until_healthy()
    lab.on(LB, "systemctl stop haproxy")
    blind = status(2)
    lab.on(LB, "systemctl start haproxy")
    assert [it["host"] for it in blind["findings"] if it["severity"] == "error"] == [LB]
