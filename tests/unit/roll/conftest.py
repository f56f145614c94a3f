"""Simulated clusters for the roll to work on."""

import pytest

from tests.simulation import World

_HOSTS = ["m1", "m2", "m3"]


@pytest.fixture
def plain(tmp_path):
    """Three hosts in no cluster, which are rolled in order."""
    return World(tmp_path, _HOSTS)


@pytest.fixture
def fleet(tmp_path):
    """Forty hosts in no cluster: more than are asked at once, or stay connected."""
    return World(tmp_path, [f"w{number:02}" for number in range(40)])


@pytest.fixture
def world(plain):
    """A quorum behind a balancer. m3 leads, so these too are rolled in order."""
    plain.add_quorum(_HOSTS).leader = "m3"
    plain.add_pool(_HOSTS)
    return plain
