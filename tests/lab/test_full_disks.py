"""The lock on a file system that is full, out of inodes or read-only."""

import pytest

from tests.lab.common import BALANCED, W1, W2, W3, WEB, answer, codes, roll, traces

pytestmark = [pytest.mark.cluster("web"), pytest.mark.slow]

LB = "lb.example.com"
NGINX = ("--units", "nginx")
SMALL = """set -e; cd /var/lib
mount -t tmpfs -o size=1m,nr_inodes=64 small /var/lib
for kept in haproxy nginx; do
    mkdir /var/lib/$kept; mount --no-canonicalize --bind $kept /var/lib/$kept
done"""
FILL = "cat /dev/zero >/var/lib/filler || true"
USE_UP_INODES = "for n in $(seq 64); do touch /var/lib/empty$n || break; done"
READ_ONLY = "mount -o remount,ro /var/lib"


@pytest.fixture(autouse=True)
def small_disks(lab):
    for host in lab.hosts:
        lab.on(host, SMALL)
    yield
    for host in lab.hosts:
        lab.on(host, "umount --lazy /var/lib")


def processes(lab):
    return [lab.on(host, "systemctl show --property=MainPID nginx") for host in WEB]


@pytest.mark.parametrize("flags", [(*NGINX, "--dry-run"), NGINX, ("--mode", "system", "--dry-run")])
def test_preflight_names_a_target_a_peer_and_a_balancer(lab, flags):
    lab.on(W1, FILL)
    lab.on(W3, USE_UP_INODES)
    lab.on(LB, READ_ONLY)
    before = processes(lab)

    document = answer(lab.run(roll([W1, W2], "--peers", W3, *BALANCED, *flags)), 2)

    assert {it["host"]: it["message"] for it in document["findings"] if it["code"] == "lock-unwritable"} == {
        W1: "/var/lib, where the lock is kept, is on a full file system, with 0 KiB free",
        W3: "/var/lib, where the lock is kept, is on a file system that has run out of inodes",
        LB: "/var/lib, where the lock is kept, is read-only",
    }
    assert (processes(lab), traces(lab)) == (before, {})


@pytest.mark.parametrize("fault", [FILL, USE_UP_INODES], ids=["blocks", "inodes"])
def test_disks_that_fill_during_the_run_are_named_and_keep_no_draft(lab, fault):
    fill_all = f"for host in {W1} {W2} {W3}; do ssh $host '{fault}'; done"
    before = processes(lab)

    run = lab.run(roll(WEB, *BALANCED, *NGINX, "--before-host", fill_all))

    assert run.returncode in (2, 3), run.stderr
    assert codes(answer(run, run.returncode)) == {("lock-unwritable", W1)}
    assert "cannot write /var/lib/fabroll.lock: No space left on device" in run.stderr
    assert processes(lab) == before
    assert not any("lock." in found for found in traces(lab).values())
