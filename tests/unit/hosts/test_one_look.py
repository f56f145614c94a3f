"""Checks that are made together share their answers, and no others do."""

import itertools
import threading

import pytest

from fabroll.hosts.parallel import each, once_per_look, one_look
from fabroll.model.errors import Unreachable


@pytest.fixture
def ask():
    serials = itertools.count(1)
    return once_per_look(lambda host: f"{host} {next(serials)}")


def test_each_question_is_asked_once_in_a_look_and_again_in_the_next(ask):
    with one_look():
        assert [ask("m1"), ask("m2"), ask("m1")] == ["m1 1", "m2 2", "m1 1"]
        with one_look():
            assert ask("m1") == "m1 1"
    with one_look():
        assert ask("m1") == "m1 3"


def test_outside_a_look_nothing_is_remembered(ask):
    assert [ask("m1"), ask("m1")] == ["m1 1", "m1 2"]


def test_checks_side_by_side_share_an_answer(ask):
    with one_look():
        assert each(lambda hosts: each(ask, hosts), [["m1", "m1"]] * 3) == [["m1 1", "m1 1"]] * 3


def test_the_hosts_of_a_batch_each_take_their_own_look(ask):
    both_looking = threading.Barrier(2, timeout=20)

    def gate(_):
        with one_look():
            both_looking.wait()
            return ask("m3")

    assert sorted(each(gate, ["m1", "m2"])) == ["m3 1", "m3 2"]


def test_a_failure_is_shared_too():
    asked = []

    @once_per_look
    def ask(host):
        asked.append(host)
        raise Unreachable(host, "no route")

    with one_look():
        for _ in range(2):
            with pytest.raises(Unreachable):
                ask("m1")
    assert asked == ["m1"]
