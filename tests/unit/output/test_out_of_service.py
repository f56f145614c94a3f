"""A host that is only taken out of service is never said to restart."""

import re

import pytest

from fabroll.model import events
from fabroll.model.events import PlanEntry
from tests.unit.output import runs
from tests.unit.output.runs import at
from tests.unit.output.test_report import Page

RESTART = re.compile("restart|reboot", re.IGNORECASE)


def taken_out(mode):
    return [
        events.RunStarted(
            1, "run-1", "out-of-service", "op@desk", ("m1",), {}, {}, "fabroll put-back", at=at(0)
        ),
        events.Planned(mode, (PlanEntry("m1", "leader", "take out of service"),), (), at=at(0)),
        *runs.turn("m1", 0, until="drain"),
        events.StepStarted("m1", "patch", at=at(5)),
    ]


@pytest.mark.parametrize("mode", ["services", "system"])
@pytest.mark.parametrize(
    ("ending", "tally"),
    [
        ([events.HostEnded("m1", "done", at=at(9)), events.RunEnded("done", at=at(9))], "1 done"),
        ([events.HostEnded("m1", "failed", at=at(9)), events.RunEnded("failed", at=at(9))], "1 failed"),
        ([events.RunEnded("paused", at=at(9))], "1 out of service"),
    ],
)
def test_the_log_and_the_report(log, pipe, mode, ending, tally):
    run = [*taken_out(mode), *ending]
    runs.show(log, run)
    assert "Plan: take 1 host out of service\n" in pipe.getvalue()
    assert f"  {tally}: m1\n" in pipe.getvalue()
    assert not RESTART.search(pipe.getvalue())
    page = Page(run)
    assert "Take 1 host out of service" in page["header"]
    assert f"Hosts {tally}" in page["header"]
    assert not RESTART.search(" ".join(page[section] for section in ("header", "timeline", "hosts")))


def test_a_resumed_wait_proves_no_restart(live, tty):
    live.recall(taken_out("services"))
    live(events.Waiting("m1", "it to answer", "no route"))
    assert tty.once_it_shows("no route")[0].endswith(" checking that it is ready")
