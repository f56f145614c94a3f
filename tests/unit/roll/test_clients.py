"""The clients' view of a run."""

from fabroll.roll.clients import summarise


def test_each_stretch_of_failures_is_one_gap_and_the_last_runs_to_the_end():
    saw = summarise("tcp://lb:80", [(0, True), (1, False), (2, False), (3, True), (4, False)], end=6)

    assert (saw.probes, saw.failed, saw.gaps) == (5, 3, ((1, 3), (4, 6)))
