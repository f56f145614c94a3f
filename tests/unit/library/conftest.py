import pytest

from tests.unit.cli.conftest import command, own_home
from tests.unit.library.public_world import HOSTS, PublicWorld

__all__ = ["command", "own_home"]


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Where the command line looks for its configuration.
    return PublicWorld(tmp_path / "state", HOSTS)
