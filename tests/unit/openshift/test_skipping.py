"""The gate among masters, in a run that goes on without one."""

import pytest

from fabroll.clusters.openshift import Masters
from fabroll.model.commands import Output
from tests.unit.openshift.test_crash_loops import master_units
from tests.unit.stand_ins import Machine, survey_of


def master(number, is_ready):
    def answer(command):
        if command[0] == "curl":
            return Output(0, "ok\n200" if is_ready else "no\n500")
        return Output(0, master_units())

    return Machine(f"m{number}", (f"192.0.2.{number}",), answer, {"openshift.units": master_units()})


@pytest.mark.parametrize(
    ("readiness", "expected"),
    [([False, True, True], []), ([True, True], []), ([False, True], [("no-peers", "m2")])],
)
def test_a_skipped_master_matters_only_where_no_other_stays(readiness, expected):
    machines = [master(number, is_ready) for number, is_ready in enumerate(readiness, 1)]
    (masters,) = Masters.discover(survey_of(machines, skip=("m1",)), [])

    assert [(it.code, it.host) for it in masters.may_leave(["m2"])] == expected
    assert bool(machines[0].commands) == (len(machines) == 2)
