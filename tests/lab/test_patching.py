"""Patching with the real dpkg, apt, rpm, zypper and needrestart."""

import signal

import pytest

from tests.lab.common import (
    ALL_UP,
    BALANCED,
    W1,
    W2,
    W3,
    WEB,
    answer,
    codes,
    examples,
    fab,
    finished,
    roll,
    traces,
)
from tests.lab.packages import SHELF, deb, kernel, rpm, zypper_repository

pytestmark = [pytest.mark.slow, pytest.mark.cluster("web")]
with_more_tools = pytest.mark.cluster("web", extra_packages=("needrestart", "zypper", "rpm", "createrepo-c"))

NGINX = ("--units", "nginx", *BALANCED)
IF_NEEDED = ("--mode", "system", "--only-if-needed", *BALANCED)
UNTIL_TOLD = "until [ -e /run/go-on ]; do sleep 0.1; done"
RPM_DATABASE = "mkdir -p /etc/rpm; echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros\n"  # Where zypper has it.

# A container has no kernel to boot. This makes it pass for a machine that has booted one from /boot.
BOOT_LOADER = """\
#!/bin/sh
cd /boot; { cat pinned || ls vmlinuz-*-cloud-amd64 | sort -V | tail -1 | cut -d- -f2-; } >/run/osrelease
cp "vmlinuz-$(cat /run/osrelease)" /run/version
for file in osrelease version; do mount --bind /run/$file /proc/sys/kernel/$file; done
rm /run/systemd/container
"""
BOOT_LOADER_UNIT = """\
[Unit]
Before=ssh.service
[Service]
Type=oneshot
ExecStart=/usr/local/sbin/boot-loader
[Install]
WantedBy=multi-user.target
"""


@pytest.fixture(autouse=True)
def fresh_marks(lab):
    for host in WEB:
        lab.on(host, "rm -f /run/ran /run/go-on")


def on_one(host, patch):
    return fab([host], "restart-services", *NGINX, "--while-drained", patch)


def changes(document, host):
    return [(it["name"], it["before"], it["after"]) for it in document["hosts"][host]["packages"]]


def marks(lab):
    return [lab.on(host, "cat /run/ran", check=False).split() for host in WEB]


def test_hosts_are_prepared_side_by_side_while_they_serve_and_through_a_lost_connection(lab):
    prepare = f"id -un >>/run/ran; {UNTIL_TOLD}"
    with lab.watch() as seen:
        run = lab.popen(roll([f"deploy@{host}" for host in WEB], *NGINX, "--prepare", prepare))
        lab.eventually(lambda: marks(lab) == [["root"]] * 3, "all three to be at work")
        assert lab.kind.server_states(lab) == ALL_UP
        assert {code for code, _ in codes(answer(lab.run(roll(WEB, *NGINX)), 2))} == {"locked"}
        lab.on(W1, "kill $(pgrep -u deploy ^sshd)")
        for host in WEB:
            lab.on(host, "touch /run/go-on")
        answer(finished(run))
    assert (list(seen.replaced), seen.failed_requests, marks(lab), traces(lab)) == (
        WEB,
        0,
        [["root"]] * 3,
        {},
    )


def test_where_preparing_fails_no_host_is_taken_out_and_nothing_is_left(lab):
    prepare = (
        f"echo ran >>/run/ran; case $FABROLL_HOST in {W2}) echo no mirror; exit 100;; {W3}) sleep 60;; esac"
    )
    command = roll(WEB, *NGINX, "--prepare", prepare, "--while-drained-timeout", "2s")
    answer(lab.run([*command, "--dry-run"]))
    assert marks(lab) == [[]] * 3

    seen = lab.observe(command)

    stopped = answer(seen, 3)
    assert f"{W2}: --prepare failed: no mirror (exit 100)" in stopped["reason"]
    assert f"{W3}: --prepare failed: it ran out of time" in stopped["reason"]
    assert (seen.replaced, lab.kind.server_states(lab), stopped["untouched"]) == ({}, ALL_UP, WEB)
    assert traces(lab) == {}


def test_ctrl_c_ends_the_preparing_and_a_kill_does_not(lab):
    command = roll(WEB, *NGINX, "--prepare", f"echo $$ >>/run/ran; {UNTIL_TOLD}")
    run = lab.popen(command)
    lab.eventually(lambda: all(marks(lab)), "all three to be at work")
    run.send_signal(signal.SIGINT)
    assert answer(finished(run), 130)["untouched"] == WEB
    assert [lab.on(host, "ps -o pid= $(cat /run/ran); rm /run/ran") for host in WEB] == [""] * 3
    assert traces(lab) == {}

    run = lab.popen(command)
    lab.eventually(lambda: all(marks(lab)), "all three to be at work")
    run.kill()
    finished(run)
    for host in WEB:
        lab.on(host, "touch /run/go-on")
    assert answer(lab.run(roll(WEB, "--resume")))["done"] == WEB
    assert (list(map(len, marks(lab))), traces(lab)) == ([1, 1, 1], {})


def test_dpkg_changes_count_from_before_a_failed_patch_and_a_kill(lab):
    builds = [deb("old", 1), deb("tool", 1), deb("tool", 2), deb("fussy", 1, postinst="[ -e /srv/mended ]")]
    for architecture in (lab.on(W1, "dpkg --print-architecture"), "s390x"):
        builds.append(deb("libx", 1, architecture=architecture, fields="Multi-Arch: same\n"))
    lab.on(W1, "".join(builds) + f"cd {SHELF}; dpkg --add-architecture s390x; dpkg -i old_1* tool_1*")
    patch = f"cd {SHELF}; dpkg -r old; dpkg -i tool_2* libx* fussy* && touch /run/ran && {UNTIL_TOLD}"
    both = [("libx", None, "1"), ("libx:s390x", None, "1"), ("old", "1", None), ("tool", "1", "2")]

    assert changes(answer(lab.run(on_one(W1, patch)), 3), W1) == [
        ("fussy", None, "1 (half-configured)"),
        *both,
    ]

    lab.on(W1, "touch /srv/mended")
    run = lab.popen(roll([W1], "--resume"))
    lab.eventually(lambda: lab.on(W1, "ls /run/ran"), "the second attempt")
    run.kill()
    finished(run)
    lab.on(W1, "touch /run/go-on")
    assert changes(answer(lab.run(roll([W1], "--resume"))), W1) == [("fussy", None, "1"), *both]
    assert lab.on(W1, "ls -d /root/.rpmdb", check=False) == ""


def test_an_out_of_service_block_has_its_package_changes_in_the_journal(lab):
    lab.on(W3, deb("by-block", 1))
    program = f"""\
import fabric, fabroll
c = fabric.Connection("root@{W3}")
with fabroll.out_of_service(c, load_balancer="lb.example.com"):
    c.run("dpkg -i {SHELF}/by-block*", in_stream=False)
"""
    done = lab.run(["python", "-c", program])
    assert done.returncode == 0, done.stderr
    journal = max((lab.state_home / "fabroll").iterdir()).read_text()
    assert '"changes":[{"name":"by-block","before":null,"after":"1"}]' in journal


def test_the_example_in_the_manual(lab, tmp_path):
    seen = lab.observe(["sh", "-c", *examples("A patch night", "patching.md")], cwd=tmp_path)
    assert (seen.returncode, seen.stdout.count("0 upgraded"), seen.booted) == (0, 6, []), seen.stdout
    assert (seen.failed_requests, traces(lab)) == (0, {})


def test_a_patch_runs_once_to_its_end_although_its_unit_is_restarted(lab):
    restart = "systemctl restart $(cat /run/fabroll-while-drained/unit)"
    seen = lab.observe(on_one(W1, f"echo began >>/run/ran; {restart}; sleep 1; echo ended >>/run/ran"))
    assert (answer(seen)["done"], marks(lab)[0]) == ([W1], ["began", "ended"])
    lab.eventually(lambda: not traces(lab), "systemd to forget the job")


def test_a_full_run_directory_is_named_and_hides_no_exit_status(lab):
    lab.on(W1, "mount -o remount,size=$(($(df --output=used /run | tail -1) + 1024))k /run")
    try:
        flood = answer(lab.run(roll([W1], *NGINX, "--prepare", "yes | head -c 9M; exit 9")), 3)
        lab.on(W1, "cat /dev/zero >/run/filler", check=False)
        full = answer(lab.run(roll([W1], *NGINX, "--prepare", "true")), 3)
    finally:
        lab.on(W1, "rm -f /run/filler; mount -o remount,size=20% /run")
    assert ("(exit 9)" in flood["reason"], "No space left on device" in full["reason"]) == (True, True)
    assert traces(lab) == {}


@pytest.mark.dirty
def test_a_new_kernel_brings_one_reboot_and_no_more(lab):
    old, new, other = "6.1.0-9-cloud-amd64", "6.1.0-10-cloud-amd64", "6.1.0-11-rt-amd64"

    def install(host, release, build=1):
        lab.on(host, f"{kernel(release, build)}dpkg -i {SHELF}/linux-image-{release}_{build}_all.deb")

    def booted_by_a_roll():
        seen = lab.observe(roll(WEB, *IF_NEEDED))
        return seen.booted, {
            host for code, host in codes(answer(seen), "warning") if code == "kernel-not-booted"
        }

    for host in WEB:
        install(host, old)
        lab.write(host, "/usr/local/sbin/boot-loader", BOOT_LOADER, 0o755)
        lab.write(host, "/etc/systemd/system/boot-loader.service", BOOT_LOADER_UNIT)
        lab.on(host, "systemctl enable boot-loader")
    install(W1, new)
    lab.write(W1, "/boot/pinned", old + "\n")
    assert booted_by_a_roll() == ([], set()), "they are still containers"
    lab.reboot(*WEB)
    lab.wait_until_healthy()

    install(W2, new)
    install(W3, other)
    install(W3, old)
    assert booted_by_a_roll() == ([W2], {W1}), (
        "W1 is pinned; W3 has another flavour, and the same build again"
    )

    lab.on(W2, f"dpkg -r linux-image-{new}")
    install(W3, old, build=2)
    assert booted_by_a_roll() == ([W2, W3], {W1}), "W2's kernel is removed, and W3's upgraded in place"
    assert booted_by_a_roll() == ([], {W1})


@with_more_tools
def test_rpm_changes_tell_several_kernels_and_architectures_apart(lab):
    builds = [rpm("kernel", version) for version in ("5.9", "5.10", "5.11")]
    builds += [rpm("glib", 1, architecture="i686"), rpm("glib", 2, architecture="i686", fields="Epoch: 3\n")]
    install = "rpm --force-debian --ignorearch"
    lab.on(W2, RPM_DATABASE + "".join(builds) + f"cd {SHELF}; {install} -i */kernel-5.{{9,10}}-* */glib-1*")
    patch = f"cd {SHELF}; {install} -i */kernel-5.11*; {install} -U */glib-2*; rpm -e kernel-5.9"

    assert changes(answer(lab.run(on_one(W2, patch))), W2) == [
        ("glib.i686", "1-1", "3:2-1"),
        ("kernel", "5.9-1", None),
        ("kernel", None, "5.11-1"),
    ]


@with_more_tools
@pytest.mark.parametrize(
    ("host", "asks_for_reboot", "mode", "booted"),
    [(W1, "app", IF_NEEDED, [W1]), (W3, "stack", NGINX, [])],
    ids=["103 and then 102", "102 hides 103"],
)
def test_zypper_installs_every_patch(lab, host, asks_for_reboot, mode, booted):
    lab.on(host, f"{RPM_DATABASE}echo {asks_for_reboot} >/srv/reboots\n{zypper_repository()}")
    zypper = "zypper -n patch --with-interactive"
    flags = ("--prepare", f"{zypper} --download-only", "--while-drained", f"{zypper} && touch /srv/went-on")

    seen = lab.observe(roll([host], *mode, *flags))

    assert (codes(answer(seen), "warning") >= {("reboot-still-needed", host)}, seen.booted) == (
        not booted,
        booted,
    )
    assert lab.on(host, "rpm -q stack app; ls /srv/went-on").split() == [
        *("stack-2-1.noarch", "app-2-1.noarch", "/srv/went-on")
    ]
    asked = lab.on(host, "zypper needs-rebooting >/dev/null; echo $?; rm -f /run/reboot-needed")
    assert asked == ("0" if booted else "102")


@with_more_tools
def test_needrestart_cannot_cut_the_patch_off_and_restarts_services_only_where_that_is_of_use(lab):
    lab.write(W2, "/etc/needrestart/conf.d/auto.conf", "$nrconf{restart} = 'a';\n")
    # As an upgrade of libc does, this leaves the job's own shell, and nginx, with a file that is gone.
    replace = "for it in /usr/bin/dash /usr/sbin/nginx; do cp -p $it $it.new; mv $it.new $it; done"
    lab.on(W2, deb("libnew", 1, postinst=replace))
    upgrade = f"apt-get -y --reinstall install {SHELF}/libnew_1_all.deb"
    note = "systemctl show -P MainPID nginx >>/srv/pids"
    around = f"{note}; {upgrade} && sleep 1 && {note}"

    run = lab.run(on_one(W2, around))

    assert (answer(run)["done"], "systemctl restart fabroll-while-drained" in run.stderr) == ([W2], True)
    before, after = lab.on(W2, "cat /srv/pids; rm /srv/pids").split()
    assert before != after
    lab.eventually(lambda: not traces(lab), "systemd to forget the job")

    answer(lab.run(fab([W2], "reboot", *BALANCED, "--prepare", around, "--while-drained", around)))
    pids = lab.on(W2, "cat /srv/pids; rm /etc/needrestart/conf.d/auto.conf").split()
    assert pids == pids[:1] * 4
