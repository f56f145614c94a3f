"""More than one cluster, more than one host at a time, and more hosts than connections."""

import subprocess

import pytest

from fabroll.hosts.parallel import WIDTH
from fabroll.hosts.ssh.client import MOST_OPEN
from tests.lab.common import BALANCED, answer, codes, fab, roll, traces

pytestmark = pytest.mark.slow


@pytest.mark.cluster("twins")
class TestIndependentClusters:
    def test_each_is_rolled_in_turn_with_its_own_leaders_last(self, lab):
        first, second = lab.kind.trios
        leaders = [set(lab.kind.leaders(lab, trio)) for trio in lab.kind.trios]
        interleaved = [host for pair in zip(first, second, strict=True) for host in pair]

        seen = lab.observe(roll(interleaved, "--mode", "system"))

        assert answer(seen)["done"] == seen.booted
        turns = seen.booted[:3], seen.booted[3:]
        assert (sorted(turns[0]), sorted(turns[1]), seen.most_powered_down) == (first, second, 1)
        for turn, led_by in zip(turns, leaders, strict=True):
            assert turn[-1] in led_by
            assert turn[0] not in led_by
        assert (seen.failovers, traces(lab)) == (1, {})

    def test_each_has_its_own_lock(self, lab):
        first, second = lab.kind.trios
        restart = ("--units", "nginx")

        answer(lab.run(roll(second, *restart, "--stop-after", "1")), 4)

        assert sorted(traces(lab)) == second
        assert codes(answer(lab.run(roll(lab.masters, *restart)), 2)) == {("unfinished-run", None)}
        assert sorted(answer(lab.run(roll(first, *restart)))["done"]) == first
        assert sorted(answer(lab.run(roll(second, "--resume")))["done"]) == second
        assert traces(lab) == {}


@pytest.mark.cluster("pacemaker", nodes=5, resources="clone")
def test_five_pacemaker_nodes_go_two_at_a_time_but_never_three(lab):
    active = lab.answering()

    refused = lab.observe(roll(lab.masters, "--mode", "system", "--batch", "3"))
    seen = lab.observe(roll(lab.masters, "--mode", "system", "--batch", "2"))

    assert ({code for code, _ in codes(answer(refused, 2))}, refused.booted) == ({"quorum-at-risk"}, [])
    assert [entry["batch"] for entry in answer(seen)["plan"]] == [0, 0, 1, 1, 2]
    assert (sorted(seen.booted), seen.booted[-1], seen.failovers) == (lab.masters, active, 1)
    assert (seen.most_powered_down <= 2, seen.fewest_ready, traces(lab)) == (True, 3, {})


@pytest.mark.cluster("web", servers=20)
class TestTwentyServers:
    def test_they_go_a_quarter_at_a_time_under_one_lock_with_no_failed_request(self, lab):
        flags = (
            "--mode",
            "system",
            "--batch",
            "25%",
            "--health-url",
            "http://{host}/healthz/ready",
            *BALANCED,
        )

        with lab.watch() as seen:
            paused = answer(lab.run(roll(lab.masters, *flags, "--stop-after", "10")), 4)
            locked = set(traces(lab))
            resumed = answer(lab.run(roll(lab.masters, "--resume")))

        assert (paused["untouched"], locked) == (lab.masters[10:], set(lab.hosts))
        assert sorted(resumed["done"]) == sorted(seen.booted) == sorted(lab.masters)
        assert (2 < seen.most_powered_down <= 5, seen.failed_requests, traces(lab)) == (True, 0, {})

    def test_a_run_that_loses_the_race_for_one_of_them_gives_the_rest_back(self, lab):
        """The rival's lock appears once the preflight is over, on the host that is locked last."""
        last = max(lab.masters, key=lambda host: lab.on(host, "cat /etc/machine-id"))
        rival = '#!/bin/sh\necho rival >/var/lib/fabroll.lock\nexec /bin/ln "$@"\n'
        lab.write(last, "/usr/local/bin/ln", rival, 0o755)

        seen = lab.observe(roll(lab.masters, "--units", "nginx", *BALANCED))
        left = traces(lab)
        lab.on(last, "rm /usr/local/bin/ln /var/lib/fabroll.lock")

        assert (codes(answer(seen, 2)), seen.replaced, list(left)) == ({("locked", None)}, {}, [last])


@pytest.mark.dirty
@pytest.mark.cluster("single")
def test_a_fleet_is_read_over_a_bounded_number_of_connections(lab):
    hosts, most = lab.add_light_hosts(2 * MOST_OPEN), 0

    with (output := lab.home / "facts.json").open("w") as file:
        reading = lab.popen(fab(hosts, "facts"), stdout=file, stderr=subprocess.DEVNULL)
    while reading.poll() is None:
        connections = lab.run(["ss", "-Htn", "state", "established", "dport", "22"]).stdout
        most = max(most, len(connections.splitlines()))

    assert (reading.returncode, output.read_text().count('"boot_id"')) == (0, len(hosts))
    assert WIDTH <= most <= MOST_OPEN + WIDTH
