"""Several hosts at a time, and what a fleet costs."""

import pytest

from fabroll.model import events
from tests.simulation import World
from tests.simulation.cluster_types import PoolType
from tests.unit.roll.helpers import codes, ending, reboot


def pool_of(size, directory):
    world = World(directory)
    world.add_pool([f"w{number}" for number in range(1, size + 1)])
    return world


@pytest.mark.parametrize(("batch", "numbers"), [(2, "00112"), ("60%", "00011"), ("1%", "01234")])
def test_batches(tmp_path, batch, numbers):
    result = reboot(pool_of(5, tmp_path), batch=batch, health_command="check-health")

    assert (result.outcome, "".join(str(entry.batch) for entry in result.plan)) == ("done", numbers)


def test_a_batch_stays_within_its_rack(tmp_path):
    world, inventory = World(tmp_path, ["w1", "w2", "w3", "w4"]), tmp_path / "hosts.ini"
    inventory.write_text("[web]\nw1 rack=a\nw2 rack=b\nw3 rack=a\nw4 rack=b\n")

    paused = reboot(world, [], inventory=inventory, group="web", batch=3, batch_by="rack", stop_after=1)

    assert [(entry.host, entry.batch) for entry in paused.plan] == [
        ("w1", 0),
        ("w3", 0),
        ("w2", 1),
        ("w4", 1),
    ]
    assert paused.done == ["w1"]
    assert paused.resume_command.endswith(f"--inventory {inventory} --group web --resume")


def test_the_gate_judges_a_batch_as_a_whole(world):
    assert codes(reboot(world, batch=2)) == {"majority-at-stake"}


def test_a_batch_may_not_be_everyone(plain):
    assert codes(reboot(plain, batch="100%")) == {"no-peers"}


def test_a_later_batch_that_would_be_everyone_is_refused_before_the_first(tmp_path):
    world = pool_of(4, tmp_path)
    world.add_hosts(["x1", "x2"])

    result = reboot(world, batch=2)

    assert (result.exit_status, codes(result), world.changes) == (2, {"no-peers"}, [])
    assert "smaller --batch" in result.findings[0].remedy


def test_a_failure_spares_the_rest_of_its_batch_where_it_can(tmp_path):
    world = pool_of(4, tmp_path)
    world["w1"].faults.request = "refused"

    assert ending(reboot(world, batch=2)) == (3, [], ["w1"], ["w2", "w3", "w4"])
    assert world.out_of_service() == ["w1"]


def test_a_turn_costs_no_more_commands_in_a_larger_fleet(tmp_path):
    def cost(size):
        world, marks = pool_of(size, tmp_path / str(size)), []
        for kind in (events.HostStarted, events.HostEnded):
            world.when(kind, lambda: marks.append(len(world.commands)))
        assert reboot(world, stop_after=1, health_command="check-health").done == ["w1"]
        return marks[1] - marks[0]

    assert cost(200) <= cost(20) + 2  # A poll more or less.


def test_a_slow_host_is_not_held_up_by_its_batch_being_down_already(tmp_path):
    world = pool_of(4, tmp_path)
    world["w1"].seconds_off, world["w2"].seconds_to_patch = 60, 10

    result = reboot(world, batch=2, while_drained="upgrade", health_command="check-health", timeout=300)

    assert (result.outcome, sorted(result.done)) == ("done", ["w1", "w2", "w3", "w4"])


def test_each_host_of_a_batch_has_its_inhibitors_read_at_its_gate(tmp_path):
    world = pool_of(4, tmp_path)
    world.when(events.RunStarted, lambda: setattr(world["w2"], "inhibitor", "backup"))

    result = reboot(world, batch=2, health_command="check-health")

    assert (codes(result), world.restarts()["w2"]) == ({"inhibited"}, 0)


def test_a_host_that_falls_ill_goes_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(PoolType, "has_leaders", False)
    world = pool_of(8, tmp_path)
    world["w4"].faults.returns_sick = True
    world.when(events.HostEnded, world["w4"].fall_sick, host="w3")

    result = reboot(world, batch=3, health_command="check-health")

    assert (result.failed, result.untouched) == (["w4"], ["w5", "w6", "w7", "w8"])


def test_the_hosts_of_a_batch_share_a_look_at_their_peers(tmp_path):
    def looks(batch):
        world = pool_of(40, tmp_path / str(batch))
        assert len(reboot(world, batch=batch, stop_after=batch, health_command="check-health").done) == batch
        return sum(name == "system" and int(host[1:]) > batch for host, name in world.commands)

    assert 0 < looks(10) <= 2 * looks(1)
