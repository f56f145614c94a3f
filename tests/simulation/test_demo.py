"""The one-call roll."""

import pytest

from fabroll.model import events
from tests.simulation import simulated_roll


@pytest.mark.parametrize("mode", ["system", "services"])
def test_it_rolls_every_host_and_the_leader_last(mode):
    heard = []

    result = simulated_roll([heard.append], mode=mode)

    assert result.done == ["m2.example.com", "m3.example.com", "m1.example.com"]
    assert (type(heard[0]), type(heard[-1])) == (events.Planned, events.RunEnded)
