"""Runs that the first release began, and was killed in, can be finished. See format-1/README.md."""

import json
import shutil
from pathlib import Path

import pytest

from tests.simulation.shell import Shell
from tests.unit.roll.helpers import NEVER, ONCE_EACH

FORMAT_1 = Path(__file__).with_name("format-1")
AFTER_JOURNALLING_A_CHANGE = ["hand-over", "drain", "patch", "restart", "second-unit"]
ELSEWHERE = ["gate", "patched", "prove", "ready", "restore", "settle", "between-units"]
KILLS = [
    *(pytest.param(name, True, id=name) for name in (*AFTER_JOURNALLING_A_CHANGE, *ELSEWHERE)),
    *(pytest.param(name, False, id=f"{name}, never sent") for name in AFTER_JOURNALLING_A_CHANGE),
]


def reenact(world, name, *, last_was_sent=True):
    """Bring the hosts to where the killed run left them, by sending the commands in its journal."""
    (journal,) = (FORMAT_1 / name).glob("*.jsonl")
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    for entry in entries if last_was_sent else entries[:-1]:
        if entry["event"] in ("Changing", "Undone"):
            change = entry["made"]["change"]
            command = change["command" if entry["event"] == "Changing" else "undo"]
            assert Shell(world, change["via"][0]).run(tuple(command), timeout=5).ok
        if entry["event"] in ("Patched", "Restarted") or entry.get("step") in ("patch", "restart"):
            world.clock.advance(10)  # The run had waited for what came before.
    for place, content in json.loads((FORMAT_1 / name / "locks.json").read_text()).items():
        host, path = place.split(":")
        world[host].files[path] = content
    return journal


@pytest.mark.parametrize("seconds_later", [0, 1.5, 60])
@pytest.mark.parametrize(("name", "last_was_sent"), KILLS)
def test_it_is_finished_with_each_host_restarted_once(world, name, last_was_sent, seconds_later):
    journal = reenact(world, name, last_was_sent=last_was_sent)
    (world.state_home / "fabroll").mkdir()
    shutil.copy(journal, world.state_home / "fabroll")
    world.clock.advance(seconds_later)

    result = world.roll(resume=True)

    assert (result.outcome, result.done, result.run_id) == ("done", world.hosts, journal.stem), result.reason
    reboots, unit_restarts = (NEVER, ONCE_EACH) if "unit" in name else (ONCE_EACH, NEVER)
    assert world.restarts() == {host: world[host].patches for host in world.hosts} == reboots
    assert world.restarts("app") == world.restarts("sidecar") == unit_restarts
    assert (world.locks(), world.out_of_service(), world.with_jobs()) == ({}, [], [])


def test_its_lock_keeps_another_machine_out_and_says_what_is_changed(world):
    reenact(world, "patch")

    assert {it.code for it in world.roll(mode="system").findings} >= {"locked"}
    assert [made.change.summary for made in world.unlock(dry_run=True).left_changed] == [
        "m2 is drained from pool",
        "m2 is in standby",
        "--while-drained has been started on m2",
    ]
