"""The operator is told when the order departs from the plan, and why."""

from fabroll.model import events
from fabroll.model.commands import Output
from fabroll.output.wording import reordered
from tests.unit.output.page import Page
from tests.unit.roll.helpers import killed_at, reboot


def told(world):
    return [
        reordered(event).removeprefix("The order has changed: ") for event in world.heard(events.Reordered)
    ]


def test_nothing_is_said_while_the_plan_holds(world):
    killed_at(world, events.Restarted)
    assert (world.roll(resume=True).outcome, told(world)) == ("done", [])


def test_each_change_is_announced_once_and_the_report_has_the_real_order(plain):
    plain.add_quorum(["m1", "m2", "m3", "m4", "m5"]).leader = "m5"
    plain.when(events.HostEnded, lambda: setattr(plain.quorums[0], "leader", "m2"))

    assert reboot(plain).done == ["m1", "m3", "m4", "m5", "m2"]

    assert told(plain) == [
        "m3 goes before m2, because m2 now leads",
        "m5 goes before m2, because m2 now leads; m5 no longer leads",
    ]
    hosts = Page(plain.events)["hosts"]
    assert "2 3 m3 follower" in hosts
    assert "5 2 m2 follower" in hosts
    assert told(plain)[0] in hosts


def test_a_host_that_recovers(plain):
    plain["m3"].faults.broken["env check-health"] = Output(1)
    plain.when(events.RunStarted, plain["m3"].faults.broken.clear)

    reboot(plain, health_command="check-health")

    assert told(plain) == ["m1 goes before m3, because m3 has recovered"]


def test_a_host_that_fell_ill_before_a_resume(plain):
    reboot(plain, health_command="check-health", stop_after=1)
    plain["m3"].faults.broken["env check-health"] = Output(1)

    plain.roll(resume=True)

    assert told(plain) == ["m3 goes before m2, because m3 is unhealthy (--health-command failed: exit 1)"]
