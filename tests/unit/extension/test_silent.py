"""Where a host is, if it does not answer."""

import pytest

from fabroll.extension.silent import places_of_silent
from fabroll.model.commands import Output
from tests.unit.dead_hosts import with_dead
from tests.unit.stand_ins import Machine, survey_of


@pytest.mark.parametrize(
    ("address", "taken"), [("192.0.2.1", {"192.0.2.1"}), ("192.0.2.2", set()), ("127.0.1.1", set())]
)
def test_it_gets_the_address_of_its_name_unless_that_is_anothers(address, taken):
    live = Machine("w2", ("192.0.2.2",), lambda command: Output(0, f"{address}  STREAM w1\n{address} RAW\n"))
    survey = with_dead(survey_of([Machine("w1.test", (), None), live]), "w1.test")

    assert places_of_silent(survey, survey.hosts["w2"]) == {"w1.test": {"w1.test", "w1", *taken}}


def test_nothing_is_asked_where_every_target_answers():
    live = Machine("w2", ("192.0.2.2",), None)
    survey = with_dead(survey_of([live], peers=[Machine("w1", (), None)]), "w1")

    assert (places_of_silent(survey, survey.hosts["w2"]), live.commands) == ({}, [])
