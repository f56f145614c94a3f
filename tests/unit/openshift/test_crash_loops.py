"""Controllers that start and then die, as they do with a bad configuration and Restart=always."""

from types import SimpleNamespace

import pytest

from fabroll.clusters.openshift import Masters
from fabroll.hosts import waiting
from fabroll.model.commands import Output
from fabroll.model.errors import Failed, WaitExpired
from tests.unit.stand_ins import Machine, survey_of, unit

API, CONTROLLERS = "origin-master-api", "origin-master-controllers"


def master_units(controllers_invocation="old"):
    invocations = {API: "old", CONTROLLERS: controllers_invocation}
    return "\n".join(unit(name, MainPID=7, InvocationID=id) for name, id in invocations.items())


class Cluster:
    """Two masters whose controllers are replaced every `life` seconds, and are never seen to be away."""

    def __init__(self, monkeypatch, life, **settings):
        self.now, self.life = 0.0, life
        monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: self.now, sleep=self.sleep))
        probed = {"openshift.units": master_units()}
        machines = [Machine(f"m{number}", (f"192.0.2.{number}",), self.answer, probed) for number in (1, 2)]
        self.survey = survey_of(machines, **settings)
        (self.masters,) = Masters.discover(self.survey, [])

    def sleep(self, seconds):
        self.now += seconds

    def answer(self, command):
        if command[0] == "curl":
            return Output(0, "ok\n200")
        assert command[-2:] == (API, CONTROLLERS)
        return Output(0, master_units(self.now // self.life))

    def turn(self, host, done=()):
        return SimpleNamespace(
            host=host, done=done, wait=lambda what, look, limit: waiting.wait(what, look, limit)
        )


def test_stable_for_is_never_met(monkeypatch):
    cluster = Cluster(monkeypatch, life=2, stable_for=10)
    with pytest.raises(WaitExpired, match=r"started again|not yet passed for 10s"):
        cluster.masters.await_ready(cluster.turn("m1"))


@pytest.mark.parametrize("does_gate_look_first", [False, True])
def test_the_next_masters_controllers_are_not_restarted(monkeypatch, does_gate_look_first):
    cluster = Cluster(monkeypatch, life=2)
    cluster.masters.await_ready(cluster.turn("m1"))
    cluster.masters.hold(cluster.turn("m2", done=["m1"]))
    cluster.sleep(3)
    if does_gate_look_first:
        assert [it.code for it in cluster.masters.may_leave(["m2"])] == ["master-unsteady"]
    with pytest.raises(Failed, match="m1 has not stayed up"):
        cluster.masters.hold(cluster.turn("m2", done=["m1"]))


def test_one_restart_holds_the_gate_only_until_the_new_process_has_lasted(monkeypatch):
    cluster = Cluster(monkeypatch, life=100)
    cluster.masters.await_ready(cluster.turn("m1"))
    verdicts = []
    for seconds in (0, 100, 14, 2):
        cluster.sleep(seconds)
        verdicts.append([finding.code for finding in cluster.masters.may_leave(["m2"])])
    assert verdicts == [[], ["master-unsteady"], ["master-unsteady"], []]
