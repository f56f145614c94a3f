"""A real roll beside the real Alertmanager, which an observer asks all the while what it has silenced."""

from itertools import groupby

import pytest

from tests.lab.common import BALANCED, W1, W2, W3, WEB, answer, codes, finished, read_until, roll, traces
from tests.lab.rig import network
from tests.lab.rig.addresses import ADDRESSES
from tests.unit.roll.alerting import Alertmanager, alertmanager_command, eventually, recording_server

pytestmark = [pytest.mark.cluster("web"), pytest.mark.slow]

FLAGS = (*BALANCED, "--health-url", "http://{host}/healthz/ready")
INSTANCES = {"w1": "w1:9100", "w2": f"{ADDRESSES['w2']}:9100", "w3": W3}


def on_the_labs_network(act):
    with network.client_thread(lambda stop: act()) as running:
        return running.result()


@pytest.fixture
def am(lab, tmp_path):
    alertmanager = Alertmanager(9093)
    with lab.popen(alertmanager_command(tmp_path, alertmanager.port)) as process:
        try:
            on_the_labs_network(lambda: eventually(alertmanager.is_listening))
            yield alertmanager
        finally:
            process.kill()


def test_each_host_is_silenced_for_as_long_as_it_is_out(lab, am):
    def observe(stop):
        seen = []
        while not stop.wait(0.05):
            before, states, after = am.silenced(), lab.kind.server_states(lab), am.silenced()
            out = {INSTANCES[host] for host, state in states.items() if not state.startswith("UP")}
            if before == after:
                seen.append((after, out))
        return seen

    def roll_observed():
        am.fire("Down", *INSTANCES.values(), "w10:9100", "lb.example.com:9100")
        with recording_server() as webhook, network.client_thread(observe) as observer:
            flags = ("--mode", "system", "--alertmanager", am.url, "--between", "3s", "--ticket", "CHG-7")
            run = lab.observe(roll(WEB, *FLAGS, *flags), env={"FABROLL_NOTIFY": f"{webhook.url}/s3cret"})
        return run, observer.result(), [post["event"] for _, _, post in webhook.requests], am.silences()

    run, seen, posted, left = on_the_labs_network(roll_observed)

    assert (answer(run)["done"], run.failed_requests, traces(lab)) == (WEB, 0, {})
    silenced_in_turn = [silenced for silenced, _ in groupby(silenced for silenced, _ in seen) if silenced]
    assert silenced_in_turn == [{instance} for instance in INSTANCES.values()]
    assert {instance for _, out in seen for instance in out} == set(INSTANCES.values())
    assert [(silenced, out) for silenced, out in seen if out - silenced] == []
    assert (posted, left, "s3cret" in run.stdout + run.stderr) == (["started", "done"], [], False)


def test_a_host_that_falls_ill_during_the_soak_stops_the_run(lab):
    run = lab.popen(roll(WEB, *FLAGS, "--units", "nginx", "--between", "1m"))
    read_until(run, "every check passes")
    lab.on(W1, "touch /etc/web-broken")
    stopped = answer(finished(run), 3)
    lab.on(W1, "rm /etc/web-broken")
    assert (stopped["done"], stopped["untouched"]) == ([W1], [W2, W3])
    assert ("unwell-after-restart", W1) in codes(stopped)
    lab.wait_until_healthy()
    assert (answer(lab.run(roll(WEB, "--resume", "--between", "1s")))["done"], traces(lab)) == (WEB, {})
