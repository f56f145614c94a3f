"""Reading running processes. The probe itself runs, on a stand-in for /proc and once on the real one."""

import os
import shutil
import subprocess

import pytest

from fabroll.extension import for_each_process, is_running, parse_processes, process_probe


def test_a_real_process_is_described(tmp_path):
    name = f"idle{os.getpid()}"
    (tmp_path / name).symlink_to(shutil.which("cat"))
    (tmp_path / "app.conf").write_text("port 80")
    probe = process_probe(name, arguments="-u", variables="MODE", details='cat "$(path_in_process app.conf)"')
    environment = {"MODE": "a=b", "TOKEN": "hunter2"}

    with subprocess.Popen(
        [tmp_path / name, "-u"], stdin=subprocess.PIPE, cwd=tmp_path, env=environment
    ) as child:
        probed = subprocess.run(["sh", "-c", probe], capture_output=True, text=True).stdout

    (process,) = parse_processes(probed)
    assert (process.pid, process.parent, process.directory) == (child.pid, os.getpid(), str(tmp_path))
    assert (process.arguments, process.environment, process.details) == (
        ("", "-u"),
        {"MODE": "a=b"},
        "port 80",
    )


def test_only_what_is_asked_for_leaves_the_host(tree):
    arguments = ["--port", "80", "--password", "hunter2", "--mode=a b", "hunter2", "--port", "--key=hunter2"]
    tree.start(7, ["app", *arguments], environment=["MODE=1", "MODES=hunter2", "KEY=a\nMODE=hunter2"])

    probed = tree.probe(process_probe("app", arguments="--(port|mode)(=.*)?", variables="MODE"))

    (process,) = parse_processes(probed)
    assert process.arguments == ("", "--port", "80", "", "", "--mode=a b", "", "--port", "")
    assert process.environment == {"MODE": "1"}
    assert "hunter2" not in probed + tree.probe(process_probe("app"))


def test_a_file_is_read_from_the_processs_own_root_if_it_is_there(tree):
    path = tree.write("app.conf", "the host's")
    tree.start(7, ["app"])
    tree.start(8, ["app"])
    tree.write(f"proc/7/root{path}", "the container's")

    processes = parse_processes(tree.probe(process_probe("app", details=f'cat "$(path_in_process {path})"')))

    assert [(one.pid, one.details) for one in processes] == [(7, "the container's"), (8, "the host's")]


@pytest.mark.parametrize(("host_network", "pids"), [(False, ["7", "8"]), (True, ["7"])])
def test_containers_with_a_network_of_their_own_can_be_left_out(tree, host_network, pids):
    tree.start(7, ["app"])
    tree.start(8, ["app"], own_network=True)
    tree.start(9, ["appctl"])

    assert (
        tree.probe(for_each_process("app", 'echo "${process##*/}"', host_network=host_network)).split()
        == pids
    )


@pytest.mark.parametrize(("program", "said"), [("pacemaker.*", "yes\n"), ("pacemaker", "")])
def test_a_program_is_known_by_the_whole_of_its_name(tree, program, said):
    tree.start(7, ["/usr/sbin/pacemakerd"])
    assert tree.probe(f"{is_running(program)} && echo yes") == said
