"""When a wait for the cluster ends, given what each look shows."""

from dataclasses import replace

import pytest

from fabroll.clusters.pacemaker.cib import Cib
from fabroll.clusters.pacemaker.reading import Action
from fabroll.clusters.pacemaker.status import Failure, Node, Parent, Resource, Status
from fabroll.clusters.pacemaker.tools import Outlook, View
from fabroll.clusters.pacemaker.transition import await_rest, nothing_lost
from fabroll.model.errors import Failed
from tests.unit.stand_ins import Turn, survey_of

DB = Resource("db", "Promoted", ("a",), parents=(Parent("db-clone", "clone", promotable=True),))
WELL = Status((Node("a", online=True),), (DB,), dc="a")
DEMOTED = replace(WELL, resources=(replace(DB, role="Unpromoted"),))
PROMOTING = replace(WELL, resources=(replace(DB, role="Promoting", pending="promote"),))
FAILED = replace(DEMOTED, failures=(Failure("db", "promote", "a", "error"),))
PROMOTE = (Action("Promote", "db", "a", "a"),)


class Replay:
    """Shows one outlook after another, moving on at each miss."""

    def __init__(self, *outlooks):
        self._outlooks, self.seen = outlooks, []

    def outlook(self):
        return self._outlooks[len(self.seen)]

    def status(self):
        return self.outlook().status

    def wait(self, before=WELL):
        turn = Turn(survey_of([]), "a")
        turn.meanwhile = self.seen.append
        await_rest(turn, self, View(before, Cib()), "rest", nothing_lost(WELL))
        return self.seen


def test_neither_an_idle_cluster_nor_a_goal_reached_in_passing_ends_the_wait():
    looks = Replay(
        Outlook(WELL, (Action("Demote", "db", "a", "a"),)),
        Outlook(replace(WELL, dc=None), ()),
        Outlook(DEMOTED, ()),
        Outlook(PROMOTING, ()),
        Outlook(WELL, (Action("Start", "other", None, "a", "blocked"),)),
    )

    assert looks.wait() == [
        "the cluster has yet to demote db",
        "the cluster has no designated controller",
        "db-clone has no promoted instance",
        "db has a promote under way",
    ]


def test_a_failure_ends_the_wait_only_once_the_cluster_has_given_up():
    looks = Replay(Outlook(FAILED, PROMOTE), Outlook(FAILED, ()))

    with pytest.raises(Failed, match="no promoted instance: the promote of db failed on a"):
        looks.wait()
    assert looks.seen == ["the cluster has yet to promote db"]


def test_a_failure_that_was_on_record_before_does_not():
    assert len(Replay(Outlook(FAILED, ()), Outlook(WELL, ())).wait(before=FAILED)) == 1


def test_an_unclean_node_ends_the_wait_at_once():
    unclean = replace(WELL, nodes=(Node("a", online=True, unclean=True),))

    with pytest.raises(Failed, match="a is unclean"):
        Replay(Outlook(unclean, PROMOTE)).wait()
