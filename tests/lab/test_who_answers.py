"""Checks and restarts that could pass although the host is broken, or was never restarted."""

from contextlib import ExitStack

import pytest

from tests.lab.common import BALANCED, W1, W2, W3, WEB, answer, codes, fab, roll

pytestmark = [pytest.mark.cluster("web"), pytest.mark.slow]

BREAK = ("--units", "nginx", "--while-drained", "touch /etc/web-broken", "--timeout", "2s")
ELSEWHERE = {("health-check-elsewhere", host) for host in WEB}
VIRTUAL_IP = "10.77.0.100"
SERVE = "python3 -m http.server 8080 --directory /srv"
SCRIPT = f"""#!/bin/sh
### BEGIN INIT INFO
# Provides: app
# Default-Start: 2 3 4 5
### END INIT INFO
[ "$1" = stop ] || {{ setsid {SERVE} >/dev/null 2>&1 </dev/null & }}
[ "$1" = start ] || [ ! -e /run/stops ] || pkill -f 'http[.]server'
"""


@pytest.fixture
def arrange(lab):
    """Runs a script on some hosts now, and another when the test is over."""
    with ExitStack() as stack:

        def run(hosts, script, undo):
            for host in hosts:
                stack.callback(lab.on, host, undo, check=False)
                lab.on(host, script)

        run(WEB, "true", "rm -f /etc/web-broken /var/lib/fabroll*.lock")
        run(["lb"], "true", "rm -f /var/lib/fabroll*.lock")
        stack.callback(lab.kind.tell_haproxy, lab, "set server web/w1 state ready")
        yield run


def validate(lab, *flags, hosts=WEB, status=0):
    return answer(lab.run(fab(hosts, "validate", "--units", "nginx", *flags)), status)


def broken(lab):
    return [host for host in WEB if lab.on(host, "ls /etc/web-broken", check=False)]


class TestHealthChecks:
    @pytest.mark.parametrize(
        "flags",
        [
            ("--health-url", "http://lb.example.com/", *BALANCED),
            ("--health-url", "http://lb/"),
            ("--health-command", "curl -fs http://lb.example.com/", *BALANCED),
        ],
    )
    def test_the_balancer_is_refused(self, lab, arrange, flags):
        seen = lab.observe(roll(WEB, *BREAK, *flags))
        assert (codes(answer(seen, 2)), seen.replaced, broken(lab)) == (ELSEWHERE, {}, [])

    def test_another_target_is_refused_even_for_a_peer(self, lab):
        refusal = validate(lab, "--health-url", f"http://{W1}/", "--peers", W2, hosts=[W1], status=2)
        assert codes(refusal) == {("health-check-elsewhere", W2)}

    def test_a_virtual_ip_is_refused(self, lab, arrange):
        arrange(
            [W1],
            *(
                f"ip address {verb} {VIRTUAL_IP}/24 dev $(ls /sys/class/net | grep -vx lo)"
                for verb in ("add", "del")
            ),
        )
        refusal = validate(lab, "--health-url", f"http://{VIRTUAL_IP}/", status=2)
        assert codes(refusal) == ELSEWHERE - {("health-check-elsewhere", W1)}

    @pytest.mark.parametrize(
        "check", [("--health-url", f"http://{VIRTUAL_IP}:8080/"), ("--health-port", "8080")]
    )
    def test_a_virtual_ip_that_moves_away_no_longer_vouches(self, lab, arrange, check):
        address = f"ip address {{}} {VIRTUAL_IP}/24 dev $(ls /sys/class/net | grep -vx lo)".format
        arrange([W1, W2], f"systemd-run --unit=app {SERVE}", f"systemctl stop app; {address('del')}")
        lab.on(W1, f"{address('add')}; until curl -s localhost:8080; do sleep 0.1; done")
        move = f"ssh root@{W1} '{address('del')}; systemctl stop app'; ssh root@{W2} '{address('add')}'"
        flags = ("--units", "nginx", *check, "--before-host", move, "--timeout", "3s")

        stopped = answer(lab.run(fab([W1], "restart-services", *flags)), 3)

        assert (stopped["failed"], "its health check" in stopped["reason"]) == ([W1], True)
        assert lab.on(W1, f"curl -so /dev/null -w '%{{http_code}}' {VIRTUAL_IP}:8080") == "200"

    def test_an_own_name_that_resolves_elsewhere_is_still_asked_of_the_host(self, lab, arrange):
        mislead = f"sed 's/^{lab.address(W1)} /{lab.address(W2)} /' /run/hosts >/etc/hosts"
        arrange([W1], f"cp /etc/hosts /run/hosts; {mislead}", "cat /run/hosts >/etc/hosts")
        assert lab.on(W1, f"curl -s {W1}") == W2

        stopped = answer(lab.run(roll(WEB, *BREAK, "--health-url", "http://{host}/")), 3)

        assert (stopped["failed"], broken(lab), "answers 500" in stopped["reason"]) == ([W1], [W1], True)

    def test_a_balancer_on_the_target_is_refused(self, lab, arrange):
        servers = "".join(f" server {host} {lab.address(host)}:80\n" for host in WEB)
        lab.write(W1, "/etc/own.cfg", f"listen all\n mode http\n bind *:8000\n monitor-uri /own\n{servers}")
        arrange([W1], "systemd-run --unit=own haproxy -f /etc/own.cfg", "systemctl stop own")
        lab.eventually(lambda: lab.on(W1, "curl -s localhost:8000"))

        def is_refused(*check):
            return ("health-check-elsewhere", W1) in codes(validate(lab, *check, status=2))

        assert is_refused("--health-url", "http://localhost:8000/")
        assert is_refused("--health-port", "8000")
        assert codes(validate(lab, "--health-port", "8000", hosts=[W1], status=2)) & ELSEWHERE
        assert not is_refused("--health-url", "http://localhost:8000/own")
        assert validate(lab, "--health-url", "http://localhost/")["findings"] == []

    def test_nginx_that_passes_the_check_on_is_named(self, lab, arrange):
        site = f"upstream all {{ server {W2}; }} "
        site += "server { listen 8001; location / { proxy_pass http://all; } }"
        file = "/etc/nginx/nginx.conf"
        edit = f"cp {file} /run/nginx.conf; sed -i '/access_log/a {site}' {file}; systemctl restart nginx"
        arrange([W1, W2], edit, f"cp /run/nginx.conf {file}; systemctl restart nginx")
        assert lab.on(W1, "curl -s localhost:8001") == W2

        found = validate(lab, "--health-url", "http://localhost:8001/", hosts=[W1, W2])

        assert codes(found, "warning") == {("health-check-doubtful", W1)}

    @pytest.mark.parametrize("url", ["http://{host}/", "http://127.0.0.1/", "http://lb/about/{host}"])
    def test_a_check_of_the_host_itself_raises_nothing(self, lab, url):
        assert validate(lab, "--health-url", url, *BALANCED)["findings"] == []


class TestLeaderCommand:
    @pytest.mark.parametrize(
        ("command", "said"),
        [
            ("patronictll list", "not found"),
            ("patronictll list | grep -q Leader", "not found"),
            ("hostname", "every"),
        ],
    )
    def test_one_that_cannot_tell_is_refused(self, lab, command, said):
        seen = lab.observe(roll(WEB, "--units", "nginx", "--leader-command", command))
        assert (said in answer(seen, 2)["findings"][0]["message"], seen.replaced) == (True, {})

    def test_the_leader_may_be_a_peer(self, lab):
        flags = ("--leader-command", f'[ "$FABROLL_HOST" = {W3} ]', "--peers")
        assert validate(lab, *flags, f"{W2},{W3}", hosts=[W1])["findings"] == []
        assert codes(validate(lab, *flags, W2, hosts=[W1], status=2)) == {("leader-command-undecided", None)}


class TestOldProcesses:
    @pytest.fixture
    def start(self, lab, arrange):
        def start(path, text):
            lab.write(W1, path, text, 0o755)
            undo = "pkill -f 'http[.]server|sleep 60[0]'; systemctl stop app; systemctl reset-failed"
            undo += f"; rm {path} /run/stops"
            arrange([W1], "systemctl daemon-reload; systemctl start app", f"{undo}; systemctl daemon-reload")
            return lab.eventually(lambda: self.listener(lab))

        return start

    @staticmethod
    def listener(lab):
        return lab.on(
            W1, "curl -so /dev/null localhost:8080 && pgrep -of '^[^ ]*python3 -m http'", check=False
        )

    @staticmethod
    def restart(lab, *flags, unit="app"):
        return lab.run(fab([W1], "restart-services", "--units", unit, "--timeout", "2s", *flags))

    @pytest.mark.parametrize(
        "service",
        [
            f"KillMode=process\nExecStart=/bin/sh -c '{SERVE} & sleep 600'",
            f"KillMode=none\nExecStart=/usr/bin/{SERVE}",
            f"KillMode=process\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c 'setsid {SERVE} &'",
        ],
    )
    def test_one_that_keeps_the_port_ends_the_run(self, lab, start, service):
        old = start("/etc/systemd/system/app.service", f"[Service]\n{service}\n")

        stopped = answer(self.restart(lab), 3)

        assert self.listener(lab) == old
        assert f"{old} (python3) still listens on port 8080" in stopped["reason"]

    def test_a_sysv_script_passes_only_if_it_stops_its_daemon(self, lab, start):
        old = start("/etc/init.d/app", SCRIPT)
        assert (answer(self.restart(lab, "--health-port", "8080"), 3)["failed"], self.listener(lab)) == (
            [W1],
            old,
        )
        assert answer(self.restart(lab, "--resume"), 3)["failed"] == [W1]

        lab.on(W1, "touch /run/stops; pkill -f 'http[.]server'")
        assert answer(self.restart(lab, "--resume"))["done"] == [W1]
        second = self.listener(lab)
        assert answer(self.restart(lab, "--health-port", "8080"))["done"] == [W1]
        assert len({"", old, second, self.listener(lab)}) == 4

    def test_a_daemon_in_a_login_session_is_noticed(self, lab, start):
        by_hand = f"systemd-run --scope --unit=session-99 setsid {SERVE} >/dev/null 2>&1 &"
        lab.write(W1, "/etc/by-hand", by_hand)
        unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\nKillMode=none\nExecStart=/bin/sh /etc/by-hand\n"
        old = start("/etc/systemd/system/app.service", unit)

        assert (answer(self.restart(lab, "--health-port", "8080"), 3)["failed"], self.listener(lab)) == (
            [W1],
            old,
        )

    def test_a_job_that_a_daemon_rightly_leaves_is_no_alarm(self, lab, start):
        like_cron = f"[Service]\nKillMode=process\nExecStart=/bin/sh -c 'setsid {SERVE} & exec sleep 600'\n"
        job = start("/etc/systemd/system/app.service", like_cron)

        assert (answer(self.restart(lab, unit="app,ssh"))["done"], self.listener(lab)) == ([W1], job)

    def test_a_login_that_listens_outlives_sshd_and_is_no_alarm(self, lab):
        login = lab.popen(["ssh", "-N", "-R", "8080:localhost:1", f"root@{W1}"])
        is_listening = "grep -c ':1F90 [0:]* 0A' /proc/net/tcp"
        lab.eventually(lambda: lab.on(W1, is_listening))

        seen = lab.observe(fab([W1], "restart-services", "--units", "ssh", "--timeout", "5s"))
        still = lab.on(W1, is_listening, check=False)
        login.terminate()
        login.communicate()

        assert (answer(seen)["done"], seen.replaced, still) == ([W1], {W1: {"ssh"}}, "1")

    @pytest.mark.parametrize("unit", ["systemd-journal-flush", "paths.target"])
    def test_a_unit_without_a_process_is_proven(self, lab, unit):
        started = f"systemctl show --property=ActiveEnterTimestampMonotonic {unit}"
        before = lab.on(W1, started)
        assert (answer(self.restart(lab, unit=unit))["done"], lab.on(W1, started) != before) == ([W1], True)
