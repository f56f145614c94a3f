"""States that outlast a run: those that someone left on a real HAProxy, and those in its state file."""

import pytest

from tests.lab.common import ALL_UP, BALANCED, W1, W2, W3, answer, codes, fab, finished, traces
from tests.lab.test_haproxy import CONFIG, reload, roll_web

pytestmark = [pytest.mark.cluster("web"), pytest.mark.slow]

FILE = "/var/lib/haproxy/states/web"
WAIT = ("--while-drained", "until rm /run/go; do sleep 0.1; done")
GLOBAL = (f"server-state-file {FILE}", "load-server-state-from-file global")
LOCAL = ("server-state-base /var/lib/haproxy/states", "load-server-state-from-file local")


@pytest.fixture
def configure(lab):
    def configure(of_global, of_defaults, more=""):
        edit = f"sed -e '/^global/a {of_global}' -e '/^defaults/a {of_defaults}' /run/original"
        lab.on("lb", f"{{ {edit}; echo '{more}'; }} >{CONFIG}; systemctl restart haproxy")
        lab.wait_until_healthy()

    lab.on("lb", f"cp {CONFIG} /run/original; mkdir -p /var/lib/haproxy/states")
    yield configure
    lab.on(
        "lb", f"cp /run/original {CONFIG}; rm -f {FILE}; systemctl reset-failed; systemctl restart haproxy"
    )


def save(lab):
    lab.on("lb", f"cat >{FILE}", input=lab.kind.tell_haproxy(lab, "show servers state") + "\n\n")


def states_after_a_restart(lab):
    lab.on("lb", "systemctl restart haproxy")
    return lab.eventually(lambda: lab.kind.server_states(lab))


def start_and_hold(lab):
    run = lab.popen(roll_web(*WAIT, hosts=[W1]))
    lab.eventually(lambda: lab.kind.server_states(lab)["w1"] == "MAINT")
    return run


def test_servers_that_someone_left_out_are_named(lab):
    lab.kind.tell_haproxy(lab, "set server web/w1 state maint; set server web/w3 state drain")
    found = answer(lab.run(fab([W1], "validate", "--units", "nginx", *BALANCED)))
    lab.kind.tell_haproxy(lab, "set server web/w1 state ready; set server web/w3 state ready")

    assert codes(found, "warning") == {("server-out-of-service", W1), ("server-out-of-service", None)}
    assert "web/w3 is in drain" in str(found["findings"])


@pytest.mark.parametrize("lines", [GLOBAL, LOCAL])
def test_a_state_saved_during_the_drain_does_not_outlive_the_run(lab, configure, lines):
    tracker, other = f"server tracker {lab.address(W2)}:80 track web/w1", f"server other {lab.address(W3)}:80"
    configure(*lines, f"backend follows\n {tracker}\n {other} check")
    run = start_and_hold(lab)
    lab.kind.tell_haproxy(lab, "set server web/w3 state maint")
    save(lab)
    reload(lab)
    lab.kind.tell_haproxy(lab, "set server web/w3 state ready")
    lab.on(W1, "touch /run/go")

    assert (answer(finished(run))["done"], traces(lab)) == ([W1], {})
    assert states_after_a_restart(lab) == {**ALL_UP, "w3": "MAINT", "tracker": "UP", "other": "UP"}


def test_it_is_corrected_by_a_resumed_run_too(lab, configure):
    configure(*GLOBAL)
    lab.kind.tell_haproxy(lab, "set server web/w1 state drain")
    run = start_and_hold(lab)
    save(lab)
    run.kill()
    run.communicate()
    lab.on(W1, "touch /run/go")

    assert answer(lab.run(roll_web("--resume", hosts=[W1])))["done"] == [W1]
    assert states_after_a_restart(lab) == {**ALL_UP, "w1": "DRAIN"}


def test_a_state_that_was_saved_before_the_run_is_left_alone(lab, configure):
    configure(*GLOBAL)
    lab.kind.tell_haproxy(lab, "set server web/w1 state maint")
    save(lab)
    lab.kind.tell_haproxy(lab, "set server web/w1 state ready")
    before = lab.on("lb", f"cat {FILE}")

    assert answer(lab.run(roll_web(hosts=[W1])))["done"] == [W1]
    assert lab.on("lb", f"cat {FILE}") == before
