"""What a finding of discovery excuses, and what it holds up."""

from unittest.mock import patch

import pytest

from fabroll.extension import Output, PeerCode
from tests.unit.library.public_world import HOSTS, M1

ELSEWHERE, DOUBTFUL = PeerCode.HEALTH_CHECK_ELSEWHERE, PeerCode.HEALTH_CHECK_DOUBTFUL
FLAGS = ("--hosts", ",".join(HOSTS), "--health-url", "http://localhost/")


def discovering(code):
    found = [code.finding(M1, "its own HAProxy answers")]
    return patch("fabroll.clusters.haproxy.cluster.check_own_frontends", lambda survey: found)


@pytest.mark.parametrize(
    ("code", "allow", "is_said"),
    [(ELSEWHERE, ("--allow", ELSEWHERE), True), (DOUBTFUL, (), True), (ELSEWHERE, (), False)],
)
def test_only_an_error_excuses_having_nothing_to_restart(world, capsys, code, allow, is_said):
    world.programs["curl"] = world.programs["python3"] = lambda sent: Output(0, "\n200")
    with discovering(code):
        status = world.command_line("rolling-restart", *FLAGS, *allow, "--json")
    assert (status, "nothing-to-restart" in capsys.readouterr().out) == (2, is_said)


@pytest.mark.parametrize("code", [ELSEWHERE, DOUBTFUL])
def test_unlock_is_not_held_up_by_what_hides_no_lock(world, monkeypatch, code):
    monkeypatch.setattr("fabroll.clusters.haproxy.HAProxy.may_matter", lambda roster: True)
    with discovering(code):
        assert world.command_line("unlock", "--hosts", ",".join(HOSTS)) == 0
