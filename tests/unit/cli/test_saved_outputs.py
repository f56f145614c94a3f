"""The tasks that judge what Pacemaker's tools printed."""

import json

import pytest

import fabroll
from tests.unit.places import CHECKOUT

LIVE = CHECKOUT / "tests/unit/pacemaker/fixtures/live"
MASTERS = [f"m{number}.example.com" for number in (1, 2, 3)]
SIMULATED = """\
Current cluster status:
  * Node List:
    * Node a: standby (with active resources)
    * Online: [ b ]

  * Full List of Resources:
    * web	(systemd:nginx):	 Started a

Transition Summary:
  * Move       web     ( a -> b )

Executing Cluster Transition:
  * Resource action: web             stop on a
  * Resource action: web             start on b

Revised Cluster Status:
  * Node List:
    * Node a: standby
    * Online: [ b ]

  * Full List of Resources:
    * web	(systemd:nginx):	 Started b
"""


@pytest.mark.parametrize(
    "name", ["bookworm-pcs-status.txt", "bullseye-crm_mon-legacy.xml", "trixie-crm_mon.xml"]
)
def test_a_healthy_status_exits_0_from_a_file_or_standard_input(command, name):
    from_file = command("invoke", "validate-pcs", "--file", LIVE / name, "--json")
    piped = command("fab", "validate-pcs", "--json", "--file", "-", stdin=(LIVE / name).read_text())
    verdict = json.loads(from_file.stdout)
    assert (from_file.returncode, piped.returncode, piped.stdout) == (0, 0, from_file.stdout)
    assert (verdict["healthy"], verdict["quorum"], verdict["nodes"]) == (
        True,
        True,
        dict.fromkeys(MASTERS, "online"),
    )


def test_named_hosts_must_be_members_by_their_whole_name(command):
    done = command(
        "fab", "-H", f"{MASTERS[0]},m2", "validate-pcs", "--file", LIVE / "bookworm-pcs-status.txt"
    )
    assert (done.returncode, "[not-a-member] on m2" in done.stdout, "not healthy" in done.stdout) == (
        2,
        True,
        True,
    )


@pytest.mark.parametrize(("file", "cause"), [("missing.txt", "missing.txt"), ("fabfile.py", "status")])
def test_what_is_no_status_exits_1_and_is_not_healthy(command, file, cause):
    done = command("fab", "validate-pcs", "--file", file, "--json")
    assert (done.returncode, json.loads(done.stdout)["healthy"], cause in done.stderr) == (1, False, True)


def test_python_gets_the_verdict_from_the_call_or_from_its_error():
    status = LIVE / "bookworm-crm_mon.xml"
    assert fabroll.validate_pcs(file=status).healthy
    with pytest.raises(fabroll.Refused) as refusal:
        fabroll.validate_pcs(file=status, hosts="m4.example.com")
    assert refusal.value.result == fabroll.judge_pcs_status(status.read_text(), "m4.example.com")


def test_a_saved_simulation_is_told_in_words_and_in_json(command):
    told = command("fab", "pcs-simulate", "--file", "-", stdin=SIMULATED)
    assert ["Move", "web", "a", "->", "b"] in [line.split() for line in told.stdout.splitlines()]
    document = json.loads(command("fab", "pcs-simulate", "--json", "--file", "-", stdin=SIMULATED).stdout)
    (action,) = document["actions"]
    assert (action["action"], action["resource"], action["from"], action["to"]) == ("Move", "web", "a", "b")
    assert [document[side]["resources"][0]["nodes"] for side in ("before", "after")] == [["a"], ["b"]]


def test_a_status_that_shows_one_instance_of_three_is_not_called_healthy(command):
    status = """\
Current DC: a (version 2.1.5) - partition with quorum
3 nodes configured
3 resource instances configured
Online: [ a b c ]
Active Resources:
  * Clone Set: c-clone [c]:
    * Started: [ a ]
"""
    done = command("fabroll", "validate-pcs", "--file", "-", stdin=status)
    assert done.returncode == 0
    assert done.stdout.endswith("the status leaves too much out to call the cluster healthy.\n")
