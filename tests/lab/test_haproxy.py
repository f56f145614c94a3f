"""Rolls behind a real HAProxy, judged by a client that never retries."""

import subprocess

import pytest

from tests.lab.common import (
    ALL_UP,
    BALANCED,
    MASTERS,
    NATIVE_INVENTORY,
    W1,
    W2,
    W3,
    WEB,
    answer,
    codes,
    fab,
    finished,
    roll,
    traces,
)

CONFIG = "/etc/haproxy/haproxy.cfg"


def roll_web(*flags, hosts=WEB):
    return roll(hosts, *BALANCED, "--units", "nginx", *flags)


def reconfigure(lab, sed_script):
    lab.on("lb", f"sed -i '{sed_script}' {CONFIG} && systemctl restart haproxy")
    lab.wait_until_healthy()


def reload(lab):
    def worker():
        return lab.kind.tell_haproxy(lab, "show info").partition("\nPid: ")[2].split()[:1]

    before = worker()
    lab.on("lb", "systemctl reload haproxy")
    lab.eventually(lambda: worker() not in (before, []))


def open_idle_connections(lab):
    """One to each server, as watches would be. They end when the process does."""
    script = (
        "import socket, sys\n"
        "held = [socket.create_connection(('lb', 80)) for _ in range(3)]\n"
        "for peer in held: peer.sendall(b'POST / HTTP/1.1\\r\\nHost: lb\\r\\n')\n"
        "print('open', flush=True); sys.stdin.read()"
    )
    client = lab.popen(["python", "-c", script], stdin=subprocess.PIPE)
    assert client.stdout.readline() == "open\n"
    return client


@pytest.mark.cluster("native")
@pytest.mark.parametrize(
    ("given", "mode"),
    [
        ("inventory", "services"),
        pytest.param("inventory", "system", marks=pytest.mark.slow),
        pytest.param("flags", "services", marks=pytest.mark.slow),
        pytest.param("flags", "system", marks=pytest.mark.slow),
    ],
)
def test_no_request_fails(lab, tmp_path, given, mode):
    (inventory := tmp_path / "hosts.ini").write_text(NATIVE_INVENTORY)
    arguments = {
        "inventory": ["rolling-restart", "--inventory", inventory],
        "flags": ["-H", ",".join(MASTERS), "rolling-restart", *BALANCED],
    }

    seen = lab.observe(["fab", *arguments[given], "--mode", mode])

    assert seen.returncode == 0, seen.stdout + seen.stderr
    assert (seen.failed_requests, seen.fewest_ready, sorted(seen.went_down)) == (0, 2, MASTERS)
    assert set(lab.kind.server_states(lab).values()) == {"UP"}
    assert lab.on("lb", "find /var/lib -maxdepth 1 -name 'fabroll*'") == ""


@pytest.mark.slow
@pytest.mark.cluster("web")
class TestWeb:
    @pytest.mark.parametrize("state", ["maint", "drain"])
    def test_the_operators_own_state_is_kept(self, lab, state):
        lab.kind.tell_haproxy(lab, f"set server web/w2 state {state}")

        seen = lab.observe(roll_web())
        afterwards = lab.kind.server_states(lab)
        lab.kind.tell_haproxy(lab, "set server web/w2 state ready")

        assert (seen.returncode, seen.failed_requests) == (0, 0), seen.stderr
        assert sorted(seen.replaced) == WEB
        assert afterwards == {**ALL_UP, "w2": state.upper()}

    def test_the_last_live_server_is_not_taken(self, lab):
        lab.kind.tell_haproxy(lab, "set server web/w1 state maint; set server web/w2 weight 0")

        seen = lab.observe(roll_web())
        lab.kind.tell_haproxy(lab, "set server web/w1 state ready; set server web/w2 weight 1")

        assert (codes(answer(seen, 2)), seen.replaced) == ({("last-live-server", W3)}, {})

    def test_a_batch_is_judged_whole(self, lab):
        refused = lab.observe(roll_web("--batch", "3"))
        seen = lab.observe(roll_web("--batch", "2"))

        assert (refused.returncode, refused.replaced) == (2, {})
        assert (seen.returncode, seen.failed_requests, sorted(seen.replaced)) == (0, 0, WEB), seen.stderr

    def test_two_runs_on_one_pool_exclude_each_other(self, lab):
        first = lab.popen(roll_web("--while-drained", "until rm /run/go; do sleep 0.1; done", hosts=[W1]))
        lab.eventually(lambda: lab.kind.server_states(lab)["w1"] == "MAINT")

        second = lab.run(roll_web(hosts=[W2]))
        lab.on(W1, "touch /run/go")

        assert codes(answer(second, 2)) == {("locked", None)}
        first.communicate()
        assert first.returncode == 0

    def test_a_run_stops_when_its_lock_on_the_pool_is_taken_away(self, lab, tmp_path):
        first = lab.popen(
            roll_web("--before-host", f"until rm {tmp_path}/go; do sleep 0.1; done", hosts=[W1])
        )
        lab.eventually(lambda: lab.on(W1, "cat /var/lib/fabroll.lock"))

        with lab.watch() as seen:
            unlocked = lab.run(fab([W2], "unlock", *BALANCED), env={"XDG_STATE_HOME": str(tmp_path)})
            (tmp_path / "go").touch()
            refusal = answer(finished(first), 2)

        assert answer(unlocked, 3)["remaining"] == [f"{W1}:/var/lib/fabroll.lock"]
        assert (codes(refusal), seen.replaced) == ({("lock-lost", None)}, {})
        answer(lab.run(fab([W1], "abort", *BALANCED)))
        assert traces(lab) == {}

    def test_a_killed_run_is_resumed(self, lab):
        killed = lab.popen(roll_web("--while-drained", "until test -e /run/resumed; do sleep 0.1; done"))
        lab.eventually(lambda: lab.kind.server_states(lab)["w1"] == "MAINT")
        killed.kill()
        killed.communicate()
        for host in WEB:
            lab.on(host, "touch /run/resumed")

        seen = lab.observe(roll_web("--resume"))

        assert (seen.returncode, seen.failed_requests, sorted(seen.replaced)) == (0, 0, WEB), seen.stderr
        assert lab.kind.server_states(lab) == ALL_UP

    def test_a_reload_while_the_host_is_out_is_made_good(self, lab):
        run = lab.popen(roll_web("--while-drained", "until rm /run/go; do sleep 0.1; done", hosts=[W1]))
        lab.eventually(lambda: lab.kind.server_states(lab)["w1"] == "MAINT")

        reload(lab)
        lab.eventually(lambda: lab.kind.server_states(lab)["w1"] == "MAINT")
        lab.on(W1, "touch /run/go")

        _, progress = run.communicate()
        assert (run.returncode, lab.kind.server_states(lab)) == (0, ALL_UP), progress

    @pytest.mark.dirty
    def test_a_reload_mid_drain_is_made_good_and_cuts_no_connection(self, lab):
        reconfigure(lab, "s/mode http/mode tcp/")
        client = open_idle_connections(lab)
        nginx = lab.on(W1, "systemctl show nginx --property=MainPID")
        with lab.watch() as seen:
            run = lab.popen(roll_web("--drain-timeout", "5m", hosts=[W1]))
            lab.eventually(lambda: lab.kind.server_states(lab)["w1"] == "DRAIN")

            reload(lab)
            lab.eventually(lambda: lab.kind.server_states(lab)["w1"] == "DRAIN")
            assert lab.on(W1, "systemctl show nginx --property=MainPID") == nginx
            client.communicate()
            _, progress = run.communicate()

        assert (run.returncode, seen.failed_requests, lab.kind.server_states(lab)) == (0, 0, ALL_UP), progress
        assert seen.replaced[W1] == {"nginx"}

    @pytest.mark.dirty
    def test_connections_that_never_end_are_given_only_so_long(self, lab):
        reconfigure(lab, "s/mode http/mode tcp/")
        client = open_idle_connections(lab)

        seen = lab.observe(roll_web("--drain-timeout", "1s", hosts=[W1]))
        client.communicate()

        assert (seen.returncode, seen.failed_requests) == (0, 0), seen.stderr
        assert "still open" in seen.stderr

    @pytest.mark.dirty
    def test_a_socket_without_admin_level_is_refused_with_the_line_to_add(self, lab):
        reconfigure(lab, "s/ level admin//")

        seen = lab.observe(roll_web())

        (error,) = (it for it in answer(seen, 2)["findings"] if it["severity"] == "error")
        assert (seen.replaced, error["code"]) == ({}, "haproxy-no-admin-socket")
        assert "stats socket /var/lib/haproxy/stats mode 600 level admin" in error["remedy"]

    @pytest.mark.dirty
    @pytest.mark.parametrize("fall", [1, 3])
    def test_a_host_that_fails_the_http_check_stays_out(self, lab, fall):
        reconfigure(lab, f"s/balance roundrobin/option httpchk/; s/ check$/ check inter 500 fall {fall}/")
        breaks_w2 = f'test "$(hostname)" != {W2} || touch /etc/web-broken'

        seen = lab.observe(roll_web("--while-drained", breaks_w2, "--timeout", "5s"))

        assert (seen.returncode, seen.failed_requests, sorted(seen.replaced)) == (3, 0, [W1, W2]), seen.stderr
        assert lab.kind.server_states(lab) == {**ALL_UP, "w2": "DOWN"}
