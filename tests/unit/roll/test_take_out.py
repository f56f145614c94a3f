"""`take-out` and `put-back`: the two halves of one host's turn."""

import random
from contextlib import suppress

import pytest

from fabroll.model import events
from fabroll.model.errors import UsageError
from tests.simulation import Killed, World
from tests.unit.roll.helpers import NEVER, codes, killed_at, reboot


def is_clean(world):
    return not (world.locks() or world.records() or world.out_of_service())


@pytest.mark.parametrize("elsewhere", [False, True])
def test_the_host_stays_out_across_a_power_cycle_and_no_roll_starts(world, elsewhere):
    taken = world.take_out("m3")
    assert (taken.outcome, taken.exit_status, taken.out_of_service) == ("taken-out", 0, ["m3"])
    assert (world.out_of_service(), world.quorums[0].leader != "m3") == (["m3"], True)
    assert taken.next_command.endswith("put-back --hosts m3 --peers m1,m2 --load-balancer lb")
    assert codes(world.roll(["m3"], resume=True)) == {"cannot-resume"}

    world["m3"].reboot()
    world.clock.advance(86400)
    if elsewhere:
        world.move_to_another_machine()
    assert codes(reboot(world)) & {"locked", "unfinished-run"}
    assert world.out_of_service() == ["m3"]

    assert (world.put_back("m3").done, is_clean(world)) == (["m3"], True)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_host_that_is_not_as_it_was_stays_out_and_the_cluster_stays_locked(world, elsewhere):
    world.take_out("m1")
    world["m1"].faults.loses_mounts = ("/data",)
    world["m1"].reboot()
    if elsewhere:
        world.move_to_another_machine()

    result = world.put_back("m1", timeout=20)

    assert (result.exit_status, codes(result), world.out_of_service()) == (3, {"not-as-before"}, ["m1"])
    assert (len(world.locks()), " put-back " in result.next_command) == (3, True)
    assert (world.put_back("m1", ignore=["/data"]).exit_status, is_clean(world)) == (0, True)


def test_the_gate_refuses_a_host_that_cannot_be_spared(world):
    world["m2"].fall_sick()

    assert (world.take_out("m1").exit_status, is_clean(world)) == (2, True)


def test_put_back_leaves_a_roll_with_other_hosts_to_go_alone(world):
    killed_at(world, events.Restarted)

    result = world.put_back("m1")

    assert (result.exit_status, result.next_command[-8:], world.out_of_service()) == (2, "--resume", ["m1"])


def test_put_back_does_not_end_the_take_out_of_another_host(world):
    world.take_out("m1")

    result = world.put_back("m2")

    assert (result.exit_status, "put-back --hosts m1 " in result.next_command) == (2, True)


def test_a_host_that_is_in_service_needs_nothing(world):
    assert (world.put_back("m1").exit_status, world.changes) == (0, [])


@pytest.mark.parametrize("seed", range(20))
def test_put_back_mends_either_half_wherever_it_is_killed(tmp_path, seed):
    world, dice = World(tmp_path, NEVER), random.Random(seed)
    world.add_quorum(world.hosts, keeps_lock=bool(seed % 2))
    world.add_pool(world.hosts)
    with suppress(Killed):
        world.take_out("m1", kill_at=dice.randrange(60))
    with suppress(Killed, UsageError):
        world.put_back("m1", kill_at=dice.randrange(50))
    if dice.random() < 0.5:
        world.move_to_another_machine()

    assert (world.put_back("m1").exit_status, is_clean(world), world.restarts()) == (0, True, NEVER)


def test_put_back_does_not_end_a_roll_whose_last_host_is_still_to_be_restarted(world):
    reboot(world, stop_after=2)

    assert (world.put_back("m3").exit_status, len(world.locks())) == (2, 3)


def test_it_says_so_where_there_is_nothing_to_drain(plain):
    assert "not-drained" in codes(plain.take_out("m1"), "warning")


def test_an_abort_that_finishes_a_put_back_removes_the_record(world):
    killed_at(world, events.Restarted)
    world["m1"].faults.unreachable = True
    world.abort()
    world["m1"].mend()
    world.when(events.Undone, lambda: setattr(world.process, "dead", True))
    with pytest.raises(Killed):
        world.put_back("m1")

    assert (world.abort().exit_status, is_clean(world)) == (0, True)


def test_a_roll_is_told_which_host_is_taken_out(world):
    world.take_out("m1")

    (finding,) = (it for it in reboot(world).findings if it.code == "unfinished-run")

    assert ("m1 has been taken out" in finding.message, "`put-back`" in finding.remedy) == (True, True)
