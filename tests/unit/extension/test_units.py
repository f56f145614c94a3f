"""The proof of a unit's restart where systemd has no invocation ids, and from an older journal."""

import pytest

from fabroll.extension import Failed, UnitRestart
from fabroll.model.commands import Output
from tests.unit.stand_ins import Machine, Turn, survey_of, unit

# As version 219 shows them, before and after a restart.
WITH_MAIN = ({"MainPID": 7, "ExecMainStartTimestampMonotonic": 90}, {"ExecMainStartTimestampMonotonic": 490})
SYSV = ({"MainPID": 0, "ExecMainStartTimestampMonotonic": 0}, {})
MAIN_NO_LONGER_GUESSED = ({"MainPID": 7, "ExecMainStartTimestampMonotonic": 90}, {"MainPID": 0})
TARGET_OR_SOCKET = ({}, {})


def restartable(before, after):
    shown = {"InactiveExitTimestampMonotonic": 100, **before}
    survey = survey_of([Machine("m1", (), lambda command: Output(0, unit("app", **shown)))])

    def restart():
        shown.update(after, InactiveExitTimestampMonotonic=500)

    return UnitRestart(survey.hosts["m1"], "app"), Turn(survey, "m1"), restart


@pytest.mark.parametrize("kind", [WITH_MAIN, SYSV, MAIN_NO_LONGER_GUESSED, TARGET_OR_SOCKET])
def test_a_restart_is_proven_only_once_it_has_happened(kind):
    service, turn, restart = restartable(*kind)
    before = service.instance()
    assert not service.has_begun(before)
    with pytest.raises(Failed, match="was not restarted"):
        service.prove(turn, before)

    restart()

    assert service.has_begun(before)
    service.prove(turn, before)


@pytest.mark.parametrize(
    ("kind", "journalled", "can_tell"),
    [
        (({"InvocationID": "a1"}, {"InvocationID": "b2"}), "a1", True),
        (WITH_MAIN, "90", True),
        (SYSV, "0", False),
        (TARGET_OR_SOCKET, "", False),
    ],
)
def test_an_older_journal_never_has_a_restart_taken_for_done(kind, journalled, can_tell):
    service, _, restart = restartable(*kind)
    assert not service.has_begun(journalled)
    restart()
    assert service.has_begun(journalled) == can_tell
