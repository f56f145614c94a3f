"""The lab sees what is done to it by hand, so that its word about fabroll can be trusted."""

import pytest

from tests.lab.common import M1, M2, M3
from tests.lab.rig import LabError


def restart_api(lab, host):
    lab.on(host, "systemctl restart origin-master-api")
    lab.eventually(lambda: host in lab.ready_masters())


@pytest.mark.cluster("native")
class TestNative:
    def test_a_command_that_changes_nothing_is_seen_to_change_nothing(self, lab):
        seen = lab.observe(["sh", "-c", "ssh m2 hostname; echo complaint >&2; exit 7"])

        assert (seen.returncode, seen.stdout, seen.stderr) == (7, f"{M2}\n", "complaint\n")
        assert seen.requests > seen.failed_requests == 0
        assert (seen.fewest_ready, seen.most_powered_down) == (3, 0)
        assert (seen.went_down, seen.booted, seen.replaced) == ([], [], {})

    def test_hosts_have_their_own_keys_and_users(self, lab):
        def sudo(user, *ssh_options, password=""):
            return lab.run(["ssh", *ssh_options, f"{user}@m1", "sudo -S id -un"], input=f"{password}\n")

        assert len({lab.on(host, "cat /etc/ssh/ssh_host_ed25519_key.pub") for host in lab.hosts}) == 4
        assert sudo("deploy").stdout == "root\n"
        assert "must have a tty" in sudo("guarded", password=lab.sudo_password).stderr
        assert sudo("guarded", "-tt", password=lab.sudo_password).stdout.endswith("root\n")

    def test_the_api_is_trusted_once_the_ca_is_installed(self, lab):
        ask = f"curl -sS --cacert /etc/origin/master/ca-bundle.crt https://{M1}:8443/healthz/ready"
        with pytest.raises(LabError, match="ca-bundle"):
            lab.on("m1", ask)

        lab.install_ca()

        assert lab.on("m1", ask) == "ok"

    def test_a_host_that_is_cut_off_answers_only_the_lab(self, lab):
        lab.cut("m2")
        assert lab.ready_masters() == [M1, M3]
        assert lab.on("m2", "hostname") == M2

        lab.mend("m2")
        lab.wait_until_healthy()

    def test_restarts_are_seen_in_order(self, lab):
        with lab.watch() as seen:
            restart_api(lab, M3)
            restart_api(lab, M1)

        assert seen.went_down == [M3, M1]
        assert seen.replaced == {M1: {"origin-master-api"}, M3: {"origin-master-api"}}
        assert (seen.fewest_ready, seen.booted) == (2, [])
        assert seen.failed_requests > 0

    def test_two_hosts_down_at_once_are_seen(self, lab):
        with lab.watch() as seen:
            for host in (M1, M2):  # Kept off, since one may be back before the other has shut down.
                lab.keep_off(host)
                lab.on(host, "systemctl reboot", check=False)
            lab.eventually(lambda: not lab.is_on(M1) and not lab.is_on(M2))
            for host in (M1, M2):
                lab.power_on(host)

        assert sorted(seen.booted) == [M1, M2]
        assert (seen.most_powered_down, seen.fewest_ready) == (2, 1)


@pytest.mark.slow
@pytest.mark.cluster("single")
class TestSingle:
    def test_fabroll_can_run_inside_a_host_after_its_reboot(self, lab):
        with lab.watch() as seen:
            lab.reboot("m1")
            lab.wait_until_healthy()
        script = "import fabric, fabroll, ssl; fabric.Connection('m1').run('hostname', in_stream=False)"

        assert (seen.booted, seen.ready_at_end) == ([M1], True)
        assert 2 < seen.outage_seconds <= seen.wall_seconds
        assert lab.run_inside("m1", ["lab-python", "-c", script]).stdout == f"{M1}\n"
        assert lab.run_inside("m1", ["fab", "--version"]).stdout == lab.run(["fab", "--version"]).stdout

    def test_a_host_that_is_kept_off_returns_when_powered_on(self, lab):
        with lab.watch() as seen:
            lab.keep_off("m1")
            lab.on("m1", "systemctl reboot", check=False)
            lab.eventually(lambda: not lab.is_on("m1"))
            assert lab.run(["ssh", "m1", "true"]).returncode == 255
        assert (seen.booted, seen.most_powered_down) == ([], 1)

        lab.power_on("m1")
        assert lab.run(["ssh", "m1", "true"]).returncode == 0

    @pytest.mark.dirty
    def test_a_bad_configuration_bites_only_on_restart(self, lab):
        lab.write("m1", "/etc/master-warmup", "0")
        lab.write("m1", "/etc/master-broken-on-start", "")
        assert lab.answering() == M1

        lab.on("m1", "systemctl restart origin-master")
        lab.eventually(lambda: lab.on("m1", "curl -fk https://localhost:8443/healthz"))
        assert lab.answering() is None


@pytest.mark.slow
@pytest.mark.cluster("pacemaker")
def test_a_failover_is_counted(lab):
    with lab.watch() as seen:
        lab.on("m1", "crm_standby --update on")
        lab.eventually(lambda: lab.answering() in (M2, M3))
    lab.on("m1", "crm_standby --delete")

    assert (seen.failovers, seen.answered_by[0], seen.went_down) == (1, M1, [M1])
    assert seen.outage_seconds > 1
