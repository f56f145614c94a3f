"""The walk through a first roll, with its commands as they are written."""

import pytest

from tests.lab.common import ALL_UP, W1, W2, W3, WEB, examples, traces

pytestmark = [pytest.mark.slow, pytest.mark.cluster("web")]


def commands(heading):
    return [it for it in examples(heading, "first-roll.md") if it.startswith("fabroll")]


def typed(lab, command, status=0):
    seen = lab.observe(["sh", "-c", command])
    assert (seen.returncode, seen.failed_requests) == (status, 0), seen.stdout + seen.stderr
    return seen


def test_looking_changes_nothing_and_the_roll_reboots_each_host(lab):
    for command in (*commands("Check that you can log in"), *commands("See the plan")):
        assert (typed(lab, command).booted, traces(lab)) == ([], {})

    seen = typed(lab, *commands("Reboot the hosts"))

    assert (seen.booted, seen.most_powered_down, traces(lab)) == (WEB, 1, {})


def test_a_paused_run_is_aborted(lab):
    (reboot,), (*_, abort) = commands("Reboot the hosts"), commands("When a host does not come back")

    assert typed(lab, f"{reboot.strip()} --stop-after 1", 4).booted == [W1]
    assert (typed(lab, abort).booted, traces(lab)) == ([], {})


@pytest.mark.dirty
def test_a_host_that_does_not_come_back_is_skipped_and_later_put_back(lab):
    (reboot,) = commands("Reboot the hosts")
    resume, skip, put_back, _ = commands("When a host does not come back")
    lab.keep_off(W2)

    assert typed(lab, f"{reboot.strip()} --timeout 20s", 3).booted == [W1]
    assert typed(lab, f"{resume.strip()} --timeout 2s", 2).booted == []
    assert typed(lab, f"{skip.strip()} --timeout 60s").booted == [W3]
    lab.power_on(W2)
    typed(lab, put_back)

    assert (lab.kind.server_states(lab), traces(lab)) == (ALL_UP, {})


@pytest.mark.dirty
def test_the_rehearsed_failure_stops_at_w2_which_is_not_rebooted_again_once_repaired(lab):
    rehearse, repair = examples("Rehearse a failure", "first-roll.md")
    resume, *_ = commands("When a host does not come back")

    assert typed(lab, rehearse, 3).booted == [W1, W2]
    typed(lab, repair)

    assert typed(lab, resume).booted == [W3]
    assert (lab.kind.server_states(lab), traces(lab)) == (ALL_UP, {})
