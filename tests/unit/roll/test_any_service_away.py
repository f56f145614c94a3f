"""Hosts that have only the operator's checks and commands, when some are dead, skipped or handed over."""

import pytest

from fabroll.clusters.generic import Generic
from fabroll.model.commands import Output
from tests.unit.dead_hosts import with_dead
from tests.unit.stand_ins import Machine, Turn, survey_of

DRAINING = {"drain_command": "drain", "restore_command": "restore"}


def group(size=3, dead=(), sick=(), leader="", **settings):
    def machine(name):
        def answer(command):
            fails = {"check": name in sick, "leads": name != leader}.get(command[-1])
            return Output(int(bool(fails)))

        return Machine(name, (), answer)

    machines = [machine(f"m{number}") for number in range(1, size + 1)]
    survey = with_dead(survey_of(machines, **{"health_command": "check", **settings}), *dead)
    (cluster,) = Generic.discover(survey, [])
    return cluster, survey, machines


@pytest.mark.parametrize(
    ("size", "how", "settings", "may_go"),
    [
        (3, "dead", {}, True),
        (3, "sick", {}, True),
        (2, "dead", {}, False),
        (2, "sick", {}, False),
        (2, "well", {}, True),
        (2, "well", DRAINING, False),
        (2, "well", {"leader_command": "leads"}, True),
        (3, "dead", {"leader_command": "leads"}, False),
        (3, "well", {"leader_command": "leads"}, True),
        (3, "well", {"leader_command": "leads", **DRAINING}, False),
        (5, "dead", {"leader_command": "leads"}, True),
    ],
    ids=str,
)
def test_a_skipped_peer_is_excused_if_enough_others_stay(size, how, settings, may_go):
    cluster, *_ = group(size, **({} if how == "well" else {how: ["m1"]}), skip=("m1",), **settings)

    found = [(it.code, it.host) for it in cluster.may_leave(["m2"])]

    assert found == ([] if may_go else [("too-few-would-stay", "m2")])


def test_a_skipped_peer_is_not_even_asked_where_it_is_not_needed():
    cluster, _, (m1, *_) = group(skip=("m1",))

    assert (cluster.may_leave(["m2"]), m1.commands) == ([], [])


def test_a_peer_that_is_unwell_does_not_stay_in_a_skipped_ones_place():
    cluster, *_ = group(dead=["m1"], sick=["m3"], skip=("m1",))

    assert [it.code for it in cluster.may_leave(["m2"])] == ["peer-not-ready", "too-few-would-stay"]


@pytest.mark.parametrize("dead", [[], ["m1"]])
@pytest.mark.parametrize("is_older", [False, True])
def test_the_drain_is_rebuilt_from_this_command_line_alone(dead, is_older):
    first, survey, _ = group(drain_command="old drain", restore_command="old restore")
    first.drain(turn := Turn(survey, "m1"))
    (made,) = turn.made()
    record = {"kind": "format-1", "summary": made.summary, "undo": made.undo} if is_older else made.record

    rebuilt = group(dead=dead, **DRAINING)[0].rebuild("m1", record)

    assert (rebuilt.command[-1], rebuilt.undo[-1], rebuilt.via) == ("drain", "restore", ("m1",))
    assert group(dead=dead)[0].rebuild("m1", record) is None
    assert first.rebuild("m1", {"kind": "standby"}) is None


def test_a_function_restores_a_host_that_another_process_drained():
    restored = []
    cluster, survey, _ = group(drain_command=print, restore_command=restored.append)
    turn = Turn(survey, "m1")
    turn._made = [cluster.rebuild("m1", {"kind": "drain-command"})]

    cluster.restore(turn)

    assert (restored, turn.made()) == (["m1"], [])


def test_a_host_that_fails_its_check_is_out_of_service():
    assert group(dead=["m1"], sick=["m2"])[0].out_of_service() == {"m2": "--health-command failed: exit 1"}


def test_the_leader_is_where_the_leader_command_succeeds():
    assert group(leader="m2", leader_command="leads")[0].placement() == {"leadership": ["m2"]}


def test_without_one_nobody_is_asked():
    cluster, _, machines = group()

    assert (cluster.placement(), [it.commands for it in machines]) == ({}, [[], [], []])
