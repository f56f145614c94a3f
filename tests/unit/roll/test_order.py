"""Who goes when, and with whom."""

import pytest

from fabroll.model import events
from fabroll.model.commands import Output
from fabroll.roll.plan import Candidate, make_batches
from tests.simulation import World
from tests.unit.roll.helpers import NEVER, codes, ending, reboot


def pool_of(size, directory):
    world = World(directory)
    world.add_pool([f"w{number}" for number in range(1, size + 1)])
    return world


def test_unhealthy_then_followers_then_leaders_singly_then_the_own_host():
    traits = {"own": {"own": True, "unhealthy": "x"}, "heavy": {"weight": 2}, "l1": {"weight": 1}, "f1": {}}
    traits |= {"l2": {"weight": 1}, "sick": {"unhealthy": "x"}, "f2": {}}

    batches = make_batches(Candidate(host, batch_size=3, **more) for host, more in traits.items())

    assert ["+".join(it.host for it in batch) for batch in batches] == [
        "sick",
        "f1+f2",
        "l1",
        "l2",
        "heavy",
        "own",
    ]


def test_leaders_are_looked_up_again_before_each_host(world):
    world.when(events.HostEnded, lambda: setattr(world.quorums[0], "leader", "m2"))

    assert (reboot(world).done, world.quorums[0].hand_overs) == (["m1", "m3", "m2"], 1)


def test_independent_clusters_are_rolled_in_turn(tmp_path):
    world = World(tmp_path)
    for name in "ab":
        world.add_quorum([f"{name}1", f"{name}2", f"{name}3"], name=name, keeps_lock=True)

    assert reboot(world, ["a1", "b1", "a2", "b2", "a3", "b3"]).done == ["a2", "a3", "a1", "b2", "b3", "b1"]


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
        reboot(world, stop_after=1, health_command="check-health")
        return marks[1] - marks[0]

    assert cost(200) <= cost(20) + 2  # A poll more or less.


def test_a_host_that_recovers_loses_its_place_at_the_front(plain):
    for host in ("m2", "m3"):
        plain[host].faults.broken["env check-health"] = Output(1)

    def mend():
        for host in ("m2", "m3"):
            plain[host].faults.broken.clear()

    plain.when(events.RunStarted, mend)
    result = reboot(plain, health_command="check-health", allow="peer-not-ready")

    assert ([entry.host for entry in result.plan], result.done) == (["m2", "m3", "m1"], ["m1", "m2", "m3"])


def test_clusters_that_share_a_peer_ask_it_once_in_a_gate(world):
    marks = []
    for step in ("gate", "drain"):
        world.when(events.StepStarted, lambda: marks.append(len(world.commands)), step=step)

    reboot(world, health_command="check-health", stop_after=1)

    asked = world.commands[marks[0] : marks[1]]
    assert (asked.count(("m2", "system")), asked.count(("m3", "system"))) == (1, 1)


def test_the_gate_looks_again_after_however_quick_a_before_host(world):
    result = reboot(world, before_host=lambda host: setattr(world["m3"], "shutdown_scheduled", True))

    assert (codes(result), world.restarts()) == ({"peer-leaving"}, NEVER)


def test_a_refusal_of_a_fleet_names_only_a_few(tmp_path):
    world = pool_of(30, tmp_path)
    for number in range(1, 31):
        world[f"w{number}"].inhibitor = "backup"

    result = reboot(world)

    assert (len(result.findings), result.reason.count(";"), result.reason[-11:]) == (30, 10, "and 20 more")
