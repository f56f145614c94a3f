"""--only-if-needed on Debian: the running kernel against those in /boot."""

import time

import pytest

from fabroll.model.commands import Output
from fabroll.steps.reboot_need import KERNELS_PROBE, read_answer
from tests.unit.host_tree import Tree
from tests.unit.roll.helpers import codes, reboot


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("6.1.0-9-amd64", "6.1.0-10-amd64"),
        ("5.10.0-35-cloud-amd64", "6.1.0-9-cloud-amd64"),
        ("6.1.0-0.deb11.13-rt-arm64", "6.1.0-18-rt-arm64"),
        ("6.1.0-37-amd64", "6.12.9+bpo-amd64"),
        ("6.12.9+deb13-amd64", "6.12.38+deb13-amd64"),
        ("6.12.74+deb13-amd64", "6.12.74+deb13+1-amd64"),
        ("6.13-rc7-amd64", "6.13-amd64"),
        ("6.13-rc7-amd64", "6.13.1-amd64"),
        ("5.15.0-99-generic", "5.15.0-100-generic"),
        ("6.8.12-9-pve", "6.8.12-10-pve"),
        ("6.6.31+rpt-rpi-v8", "6.6.51+rpt-rpi-v8"),
        ("6.1.0-9-686", "6.1.0-10-686"),
        ("6.6.9", "6.6.10"),
    ],
)
def test_only_a_later_release_calls_for_a_reboot(older, newer):
    def answer(running, installed):
        return read_answer(Output(0, f"flag-file\nrunning {running}\nold {running}\nnew {installed}\n"))

    assert (answer(older, newer), answer(newer, older)) == (True, False)


@pytest.mark.parametrize(
    "other", ["6.1.0-10-rt-amd64", "6.1.0-10-cloud-amd64", "6.1.0-10-686-pae", "6.1.0-10-amd64.dpkg-new"]
)
def test_another_flavour_does_not(other):
    assert not read_answer(Output(0, f"flag-file\nrunning 6.1.0-9-amd64\nold 6.1.0-9-amd64\nnew {other}\n"))


def needs_reboot(tmp_path, files, booted_ago):
    """With these files installed just now, on a host that runs the first build of 6.1.0-9-amd64."""
    tree = Tree(tmp_path)
    tree.write("proc/sys/kernel/osrelease", "6.1.0-9-amd64\n")
    tree.write("proc/sys/kernel/version", "#1 SMP Debian 6.1.27-1\n")
    tree.write("proc/stat", f"cpu 1\nbtime {int(time.time()) - booted_ago - 1000}\n")
    tree.write("proc/1/stat", f"1 (sys temd) {'0 ' * 19}100000 0\n")
    for path, text in {"boot/grub/grub.cfg": "", **files}.items():
        tree.write(path, text)
    probe = KERNELS_PROBE.replace("</proc/", "< /proc/")
    for top in ("/boot/", "/lib/", "/run/"):
        probe = probe.replace(f" {top}", f" {tmp_path}{top}")
    return read_answer(Output(0, "flag-file\n" + tree.probe(probe)))


MODULES = {"lib/modules/6.1.0-9-amd64/kernel/a.ko": ""}
RUNNING = {"boot/vmlinuz-6.1.0-9-amd64": "\0(builder) #1 SMP Debian 6.1.27-1\0", **MODULES}
NEWER = {"boot/vmlinuz-6.1.0-10-amd64": ""}
OLDER = {"boot/vmlinuz-6.1.0-8-amd64": ""}


@pytest.mark.parametrize(
    ("files", "needed"),
    [
        pytest.param(RUNNING | NEWER, True, id="a newer one"),
        pytest.param(RUNNING | OLDER, False, id="the same build again, and an older one"),
        pytest.param(RUNNING | {"boot/vmlinuz-6.1.0-9-amd64": "#1 SMP Debian 6.1.27-2"}, True, id="in place"),
        pytest.param(OLDER, True, id="removed"),
        pytest.param(OLDER | MODULES, False, id="booted from elsewhere"),
        pytest.param({}, False, id="nothing to boot"),
        pytest.param(RUNNING | NEWER | {"run/systemd/container": "lxc"}, False, id="a container"),
    ],
)
def test_the_probe_finds_the_need_and_a_later_boot_clears_it(tmp_path, files, needed):
    assert needs_reboot(tmp_path, files, booted_ago=600) is needed
    assert needs_reboot(tmp_path, files, booted_ago=-600) is False


@pytest.mark.parametrize("patch", [{}, {"while_drained": "upgrade"}])
def test_a_newer_kernel_that_the_last_boot_passed_over_is_a_warning(world, patch):
    said = "flag-file\nrunning 6.1.0-9-amd64\nold 6.1.0-9-amd64\nold 6.1.0-10-amd64\n"
    world["m2"].faults.need_probe = Output(0, said)

    result = reboot(world, only_if_needed=True, **patch)

    assert (result.skipped, "kernel-not-booted" in codes(result, "warning")) == (["m2"], True)
