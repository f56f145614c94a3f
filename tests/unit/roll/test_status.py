"""`status` on simulated hosts: what it finds, what it prints, and that it changes nothing."""

import io
import shlex
from dataclasses import replace

import msgspec
import pytest

from fabroll.extension import ClusterType
from fabroll.model import events
from fabroll.model.errors import Failed
from fabroll.output.status import show_status
from fabroll.output.terminal import Terminal
from fabroll.roll.lock_record import LockRecord
from fabroll.roll.so_far import RunSoFar
from fabroll.roll.status import take_status
from tests.unit.output.runs import HOSTILE
from tests.unit.roll.helpers import LOCK_FILE, killed_at, reboot
from tests.unit.roll.test_released_runs import reenact

HOSTS = "--hosts m1,m2,m3 --load-balancer lb"


def look(world, hosts=None, **options):
    before = list(world.changes), sorted(world.state_home.rglob("*"))
    with world.command():
        status = take_status(world.request(hosts, task="status", **options))
    assert (world.changes, sorted(world.state_home.rglob("*"))) == before
    return status


def printed(status):
    show_status(Terminal(stream := io.StringIO()), status)
    lines = stream.getvalue().splitlines()
    assert status.exit_status == 0 or lines[-1] == status.next_command
    return lines


def switch_off(world, *hosts):
    for host in hosts:
        world[host].faults.unreachable = True


def saying(answer):
    class Opinion(ClusterType):
        name, members = "opinion", ("m1", "m2", "m3")

        @classmethod
        def discover(cls, survey, found):
            return [cls()]

        def out_of_service(self):
            if isinstance(answer, Exception):
                raise answer
            return answer

    return [Opinion]


@pytest.fixture
def killed(world):
    killed_at(world, events.Restarted, {"ticket": "CHG-7"}, host="m2")
    world.clock.advance(120)
    return world


def test_all_is_well_after_a_finished_roll(world):
    reboot(world)
    status = look(world)
    assert (status.exit_status, status.runs, status.out_of_service, status.next_command) == (0, [], [], None)
    assert printed(status) == [
        "No run is unfinished, and no host was found out of service among m1, m2, m3, lb."
    ]


def test_a_host_that_merely_answers_is_not_said_to_serve(plain):
    plain["m2"].fall_sick()
    assert printed(look(plain))[0].startswith("No service was checked on m1, m2, m3.")
    checked = look(plain, health_command="check-health")
    assert (checked.unchecked, checked.out_of_service) == ([], ["m2"])


def test_a_killed_run_is_resumed_on_its_own_machine(killed):
    (run,) = (status := look(killed)).runs
    assert (run.state, run.done, run.in_hand, run.untouched) == ("killed", ["m1"], {"m2": "prove"}, ["m3"])
    assert (status.exit_status, status.out_of_service) == (2, ["m2"])
    assert printed(status)[-1] == "fabroll rolling-restart --hosts m1,m2,m3 --resume"


def test_another_machine_sees_the_same_run_and_is_told_to_take_it_over(killed):
    killed.move_to_another_machine()
    (run,) = (status := look(killed)).runs
    assert (run.state, run.ticket, run.done, list(run.in_hand)) == ("unknown", "CHG-7", ["m1"], ["m2"])
    assert {"m2 is drained from pool", "m2 is in standby"} <= {it.change.summary for it in run.left_changed}
    assert "--mode system" in run.command_line
    assert printed(status)[-2:] == [
        f"Ask {run.operator} whether the run is still going. If it is not, continue it:",
        f"fabroll rolling-restart {HOSTS} --mode system --resume --take-over",
    ]


def test_a_live_run_is_left_to_go_on(world):
    seen = []
    request = world.request(task="status")
    world.when(events.Restarted, lambda: seen.append(take_status(request)), host="m2")
    assert reboot(world).outcome == "done"
    assert [run.state for run in seen[0].runs] == ["running"]
    assert printed(seen[0])[-2:] == ["To look again:", f"fabroll status {HOSTS}"]


def test_a_paused_run_has_no_host_out(world):
    reboot(world, stop_after=1)
    world.move_to_another_machine()
    (run,) = (status := look(world)).runs
    assert (run.state, run.done, run.untouched, run.left_changed) == ("paused", ["m1"], ["m2", "m3"], [])
    assert (status.exit_status, "No host was found out of service." in printed(status)) == (2, True)


def test_a_host_that_is_taken_out_is_put_back(world):
    world.take_out("m2")
    world.move_to_another_machine()
    status = look(world)
    assert ([run.state for run in status.runs], status.out_of_service) == (["taken-out"], ["m2"])
    assert printed(status)[-1] == "fabroll put-back --hosts m2 --peers m1,m3 --load-balancer lb"


def test_a_host_that_an_abort_left_out_is_found_with_no_run(killed):
    switch_off(killed, "m2")
    killed.abort()
    status = look(killed)
    assert (status.runs, status.out_of_service, status.hosts_out["m2"].cause) == ([], ["m2"], "left-out")
    assert "it does not answer: no route to host" in status.hosts_out["m2"].reasons
    assert printed(status)[-1] == "fabroll put-back --hosts m2 --peers m1,m3 --load-balancer lb"
    killed["m2"].faults.unreachable = False  # It comes back with its copy of the lock.
    back = look(killed)
    assert [run.state for run in back.runs] == ["remnant"]
    assert printed(back)[-1] == status.next_command


def test_the_lock_on_a_host_that_was_down_at_the_end_is_no_unfinished_run(killed):
    switch_off(killed, "m1")
    killed.abort()
    killed["m1"].faults.unreachable = False
    (run,) = (status := look(killed)).runs
    assert (run.state, run.left_changed, status.out_of_service) == ("remnant", [], [])
    assert printed(status)[-1] == f"fabroll abort {HOSTS}"


@pytest.mark.parametrize("down", [["m2"], ["lb"], ["m1", "m2", "m3", "lb"]])
def test_a_host_that_does_not_answer_is_out(world, down):
    switch_off(world, *down)
    status = look(world)
    assert (status.exit_status, status.out_of_service) == (2, down)
    assert ("No host answered, so no lock could be read." in printed(status)) == (len(down) == 4)


def test_with_every_host_down_the_journal_still_tells_of_the_run(killed):
    switch_off(killed, *killed.machines)
    (run,) = look(killed).runs
    assert (run.state, run.done, run.places, run.ticket) == ("killed", ["m1"], [], "CHG-7")


def test_a_journal_is_not_believed_against_a_host_that_has_no_lock(killed):
    own = killed.move_to_another_machine()
    killed.abort()
    killed.state_home = own
    switch_off(killed, "m2")
    assert look(killed).runs == []


def test_a_host_that_somebody_else_took_out(world):
    status = look(world, cluster_types=saying({"m3": "it is in standby"}))
    assert (status.exit_status, status.out_of_service) == (2, ["m3"])
    assert printed(status)[:2] == ["m3 is out of service.", "  - it is in standby"]


def test_a_cluster_that_cannot_be_read_is_not_all_well(world):
    status = look(world, cluster_types=saying(Failed("its socket is gone")))
    assert (status.exit_status, [it.message for it in status.findings]) == (2, ["its socket is gone"])
    assert printed(status)[-4].startswith("Not everything could be read")


def test_a_lock_of_format_1_has_changes_and_no_progress(world):
    reenact(world, "drain")
    (run,) = (status := look(world)).runs
    assert (run.operator, run.has_progress, run.done, run.in_hand) == ("operator@laptop", False, [], {})
    assert (status.out_of_service, printed(status)[-1]) == (["m2"], f"fabroll abort {HOSTS}")


def test_a_damaged_lock_is_not_said_to_have_changed_nothing(world):
    world["m1"].files[LOCK_FILE] = '20260101T030000000Z-aaaaaa {"serial":3,"oper'
    lines = printed(look(world))
    assert lines[0].startswith("Run 20260101T030000000Z-aaaaaa is unfinished.")
    assert "  Left changed: perhaps something that its lock does not list" in lines


@pytest.mark.parametrize("task", ["rolling-restart", "take-out"])
@pytest.mark.parametrize("text", [f"{HOSTILE}\nforged", "x;forged", "-forged"])
def test_text_from_a_lock_reaches_neither_the_terminal_nor_a_shell(killed, task, text):
    record = LockRecord.decode(killed["m1"].files[LOCK_FILE])
    so_far = RunSoFar.unpack(record.progress)
    changes = tuple(replace(it, host=text, change=replace(it.change, summary=text)) for it in so_far.changes)
    so_far = msgspec.structs.replace(
        so_far,
        task=task,
        plan=(events.PlanEntry(text, text, text),),
        turns={text: events.TurnSoFar(is_out=True)},
        changes=changes,
        outcome="failed",
        reason=text,
        values={"units": [text]},
    )
    forged = replace(record, operator=text, since=text, ticket=text, command=text, serial=10**6)
    killed["m1"].files[LOCK_FILE] = forged.listing(changes, so_far).encode()
    killed.move_to_another_machine()
    lines = printed(status := look(killed))
    assert status.runs[0].ticket == text
    assert [line for line in lines if not line.isprintable() or line.startswith("forged")] == []
    assert shlex.join(shlex.split(lines[-1])) == lines[-1]


def test_it_offers_to_skip_a_host_in_hand_that_does_not_answer(world):
    world["m2"].faults.never_returns = True
    reboot(world)

    assert any(line.endswith("--resume --skip m2") for line in printed(look(world)))


def test_a_member_that_its_type_finds_unhealthy_is_out_of_service(plain):
    plain.add_quorum(plain.hosts)
    plain["m2"].fall_sick()

    assert look(plain).out_of_service == ["m2"]
