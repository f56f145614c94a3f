"""Login shells, and a real sshd's penalties for failed logins. Debian 13 has the first with those."""

import pytest

from tests.lab.common import M1, answer, codes, fab, roll
from tests.lab.test_sudo import NOISE, NOISY, outcomes

pytestmark = [pytest.mark.cluster("logins", suite="trixie"), pytest.mark.slow]

STARTUP_FILES = {"tcsh": ".cshrc", "zsh": ".zshenv", "fish": ".config/fish/config.fish"}
AWKWARD = ("it's", "!!", "a\\\\b\\", "two\nlines", "$HOME", "", "\u00e9", "x" * 50_000)
SLOW_TO_ADMIT = """\
[Service]
ExecStartPre=/bin/sleep 3
"""


@pytest.fixture
def set_shell(lab):
    users = ("root", "deploy", "guarded")

    def set_shell(shell):
        for user in users:
            lab.on(M1, f"sed -i '/^{user}:/s|[^:]*$|{shell}|' /etc/passwd")

    yield set_shell
    set_shell("/bin/bash")


@pytest.fixture
def sshd_log(lab):
    """What sshd has logged since the test began. A restart clears its penalties."""
    lab.on(M1, "systemctl restart ssh; journalctl --rotate --vacuum-time=1us")
    yield lambda: lab.on(M1, "journalctl --sync; journalctl --no-pager --unit=ssh")
    lab.on(M1, "rm -f /run/nologin; systemctl restart ssh")


@pytest.mark.parametrize("shell", STARTUP_FILES)
def test_any_login_shell_restarts_a_service(lab, set_shell, shell):
    set_shell(f"/usr/bin/{shell}")
    for home in ("/root", "/home/deploy", "/home/guarded"):
        lab.write(M1, f"{home}/{STARTUP_FILES[shell]}", "echo Welcome; sh -c 'printf Beware >&2'\n")
    lab.on(M1, "chown -R deploy: /home/deploy; chown -R guarded: /home/guarded")
    echo = ["printf", "%s|", *AWKWARD]

    for user in ("root", "deploy", "guarded"):
        seen = outcomes(lab, NOISY, echo, user=user, become_password=lab.sudo_password)
        assert seen == [NOISE, [0, "|".join(AWKWARD) + "|", ""]]

    process = "systemctl show --property=MainPID origin-master"
    before = lab.on(M1, process)
    answer(lab.run(roll([f"guarded@{M1}"]), env={"FABRIC_SUDO_PASSWORD": lab.sudo_password}))
    assert lab.on(M1, process) not in (before, "MainPID=0")


@pytest.mark.parametrize(
    ("shell", "said"),
    [("/usr/sbin/nologin", "This account is currently not available"), ("/bin/false", "exit 1")],
)
def test_a_shell_that_runs_nothing_is_named(lab, set_shell, shell, said):
    set_shell(shell)

    (finding,) = answer(lab.run(fab([f"deploy@{M1}"], "validate")), 2)["findings"]

    assert f"the user's shell ran no command: {said}" in finding["message"]
    assert "nologin" in finding["remedy"]


def test_waiting_on_a_host_that_refuses_logins_earns_no_penalty(lab, sshd_log):
    lab.on(M1, "echo 'System is booting up.' >/run/nologin")
    polling = """
from fabroll.hosts.ssh import Connector
from fabroll.hosts.waiting import wait
from fabroll.inventory.roster import Login
shell = Connector().shell("m1", Login("m1", user="deploy"))
wait("a login", lambda: shell.run(("true",), timeout=10).stderr or None, 12)"""

    waited = lab.run(["python", "-c", polling])

    assert "closed the connection during the login, after saying 'System is booting up." in waited.stderr
    assert sshd_log().count("by PAM account configuration") >= 4
    assert "penalty" not in sshd_log()
    assert lab.run(["ssh", f"root@{M1}", "true"]).returncode == 0


def test_a_penalty_that_is_in_force_is_named(lab, sshd_log):
    lab.eventually(lambda: lab.run(["ssh", "-oBatchMode=yes", f"nobody@{M1}"]) and "penalty" in sshd_log())

    document = answer(lab.run(fab([M1], "validate")), 2)

    assert codes(document) == {("unreachable", M1)}
    assert "PerSourcePenalties" in document["findings"][0]["message"]


@pytest.mark.dirty
def test_a_reboot_with_late_logins_earns_no_penalty(lab, sshd_log):
    lab.write(M1, "/etc/systemd/system/systemd-user-sessions.service.d/slow.conf", SLOW_TO_ADMIT)
    before = lab.boot_id(M1)

    answer(lab.run(roll([f"deploy@{M1}"], "--mode", "system")))

    assert lab.boot_id(M1) != before
    assert "by PAM account configuration" in sshd_log()
    assert "penalty" not in sshd_log()
