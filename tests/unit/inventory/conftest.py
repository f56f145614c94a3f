from textwrap import dedent

import pytest

from fabroll.inventory.ansible import load
from fabroll.inventory.roster import parse_hosts
from tests.unit.stand_ins import REGISTRY


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file under the working directory, which is empty at first, and gives back its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content, mode=0o644):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        path.chmod(mode)
        return name

    return write


@pytest.fixture
def read(write):
    return lambda content, name="hosts": load(write(name, content))


@pytest.fixture
def roster(write):
    def roster(content, hosts="", config=None, **flags):
        return REGISTRY.roster(
            parse_hosts(hosts), {"inventory": write("hosts", content), **flags}, config or {}
        )

    return roster


@pytest.fixture
def values_of():
    return lambda inventory, host: {name: given.value for name, given in inventory.variables(host).items()}
