"""`status` as a command and from Python, for a host that refuses every connection."""

import json
import socket

import pytest

import fabroll


@pytest.fixture
def dead():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def test_it_exits_2_with_its_whole_answer_and_writes_no_journal(command, dead, tmp_path):
    done = command("fab", "-H", dead, "status", "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["runs"], len(document["out_of_service"])) == (2, [], 1)
    assert done.stderr.splitlines()[-1] == document["next_command"]
    assert not (tmp_path / "state").exists()


def test_python_gets_the_result_and_no_exception(dead):
    status = fabroll.status(hosts=dead)
    assert (status.exit_status, [it.cause for it in status.hosts_out.values()]) == (2, ["no-answer"])


def test_without_hosts_it_is_bad_usage_and_not_all_well(command):
    done = command("fabroll", "status", "--json")
    assert (done.returncode, json.loads(done.stdout)["out_of_service"]) == (1, [])
