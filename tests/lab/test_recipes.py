"""The examples in the docs, run as they are written."""

import pytest

from tests.lab.common import MASTERS, NATIVE_INVENTORY, W1, WEB, examples, traces


@pytest.fixture
def observe(lab, tmp_path):
    def run(example, status=0, interpreter="sh"):
        seen = lab.observe([interpreter, "-c", example], cwd=tmp_path)
        assert seen.returncode == status, seen.stdout + seen.stderr
        return seen

    return run


@pytest.mark.cluster("web")
class TestOnAWebTier:
    def test_patch_a_web_tier(self, lab, observe):
        seen = observe(*examples("Patch a web tier"))
        assert (seen.booted, seen.most_powered_down, seen.failed_requests, traces(lab)) == (WEB, 1, 0, {})
        assert seen.stdout.count("0 upgraded") == len(WEB)

    def test_try_one_host_first(self, observe):
        canary, rest = examples("Try one host first")
        assert (list(observe(canary, 4).replaced), list(observe(rest).replaced)) == (WEB[:1], WEB[1:])

    def test_call_a_step_from_your_own_fabfile(self, observe, tmp_path):
        fabfile, command = examples("Call a step from your own fabfile")
        (tmp_path / "fabfile.py").write_text(fabfile)
        seen = observe(command)
        assert (seen.replaced, seen.failed_requests) == ({host: {"nginx"} for host in WEB}, 0)

    def test_tasks_as_functions(self, observe):
        seen = observe(*examples("Tasks as functions", "python.md"), interpreter="python")
        assert (seen.stdout.split(), seen.stderr, list(seen.replaced)) == (WEB, "", WEB)

    def test_your_own_work_on_a_host(self, lab, observe):
        seen = observe(*examples("Your own work on a host", "python.md"), interpreter="python")
        assert (seen.replaced, seen.failed_requests, traces(lab)) == ({W1: {"nginx"}}, 0, {})

    @pytest.mark.slow
    def test_functions_that_take_a_connection(self, observe):
        seen = observe(*examples("Functions that take a connection", "python.md"), interpreter="python")
        assert (seen.booted, seen.most_powered_down, seen.failed_requests) == (WEB, 1, 0)


@pytest.mark.cluster("native")
def test_restart_from_an_openshift_inventory(observe, tmp_path):
    (tmp_path / "hosts.ini").write_text(NATIVE_INVENTORY)
    seen = observe(*examples("Restart from an OpenShift inventory"))
    assert (list(seen.replaced), seen.failed_requests) == (MASTERS, 0)


@pytest.mark.cluster("pacemaker", resources="plain")
class TestOnPacemaker:
    def test_rehearse_a_roll(self, observe):
        seen = observe(*examples("Rehearse a roll"))
        assert (seen.booted, seen.failed_requests, "What moves" in seen.stdout) == ([], 0, True)

    def test_judge_a_pasted_status(self, lab, observe, tmp_path):
        (tmp_path / "status.txt").write_text(f"[root@m1 ~]# pcs status\n{lab.on('m1', 'pcs status')}\n")
        assert "The cluster is healthy" in observe(*examples("Judge a pasted status")).stdout

    @pytest.mark.slow
    def test_reboot_a_pacemaker_cluster(self, observe, tmp_path):
        seen = observe(*examples("Reboot a Pacemaker cluster"))
        assert (sorted(seen.booted), seen.failovers, seen.most_powered_down) == (MASTERS, 1, 1)
        observe("fabroll report --report again.html")
        for page in ("ticket.html", "again.html"):
            assert all(host in (tmp_path / page).read_text() for host in MASTERS)
