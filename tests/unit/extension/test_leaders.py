"""Who takes over from a host."""

from fabroll.extension import rank_successors
from tests.unit.stand_ins import Turn, survey_of


def test_the_done_come_first_then_those_not_in_the_run_then_the_last_to_be_restarted():
    turn = Turn(survey_of([]), "a", done=["e"], pending=["b", "c"])

    successors = rank_successors(turn, "abcde")

    assert (successors.lasting, successors.pending) == (["e", "d"], ["c", "b"])
    assert successors.best_first == ["e", "d", "c", "b"]


def test_nobody_in_the_batch_takes_over():
    turn = Turn(survey_of([]), "a", leaving=["a", "b"], pending=["b", "c"])
    assert rank_successors(turn, "abc").best_first == ["c"]


def test_equals_keep_the_order_that_their_cluster_gave_and_may_have_no_known_host():
    hosts = {1: "b", 2: None, 3: "d", 4: "c", 5: "b", 6: None}
    turn = Turn(survey_of([]), "a", done=["c", "d"], pending=["b"])
    assert rank_successors(turn, hosts, hosts.get).best_first == [3, 4, 2, 6, 1, 5]
