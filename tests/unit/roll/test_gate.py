"""When the gate looks, and how much it asks."""

from fabroll.model import events
from tests.unit.roll.helpers import NEVER, codes, reboot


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


def test_the_drain_is_looked_at_again_before_each_unit(plain):
    pool, states = plain.add_pool(plain.hosts), []
    plain["m1"].seconds_to_stop = plain["m1"].seconds_to_start = 0.1
    plain.when(events.Restarted, lambda: pool.idle_at.pop("m1"), host="m1", service="sidecar")
    plain.when(events.Restarting, lambda: states.append(plain.out_of_service()), host="m1", service="app")

    assert (plain.roll(units="sidecar,app", health_command="check-health").outcome, states) == (
        "done",
        [["m1"]],
    )
