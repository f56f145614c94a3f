import pytest

from fabroll.model.changes import Change
from fabroll.model.events import ClientsSaw, PlanEntry
from fabroll.output import wording


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-3, "0.0s"), (0.44, "0.4s"), (9.96, "10s"), (59.6, "1m 00s"), (187, "3m 07s"), (7500, "2h 05m")],
)
def test_durations(seconds, text):
    assert wording.duration(seconds) == text


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [("5", "6", "5 -> 6"), ("5", "5", "5 (unchanged)"), ("5", "", "5"), ("", "", "")],
)
def test_kernels(before, after, text):
    assert wording.kernel_change(before, after) == text


@pytest.mark.parametrize(
    ("mode", "batches", "text"),
    [
        ("system", [0], "reboot 1 host"),
        ("services", [0, 1], "restart services on 2 hosts, one at a time"),
        ("system", [0, 0, 1], "reboot 3 hosts, in 2 batches of up to 2"),
    ],
)
def test_intent_counts_only_hosts_with_something_to_restart(mode, batches, text):
    plan = [PlanEntry(f"h{n}", "member", "act", batch=batch) for n, batch in enumerate(batches)]
    assert wording.intent(mode, [*plan, PlanEntry("idle", "member", None)]) == text


def test_clients_that_saw_no_failure():
    assert wording.clients_view(ClientsSaw("url", 1500, 0, ())) == "1,500 probes, none failed"


@pytest.mark.parametrize(("via", "text"), [("a", "a"), ("ab", "a or b"), ("abcdef", "a, b or c")])
def test_a_few_hosts_are_offered_for_undoing_by_hand(via, text):
    assert wording.undo_advice(Change("", tuple(via), ())) == f"To undo it by hand, as root on {text}:"
