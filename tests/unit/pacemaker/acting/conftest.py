import os
from functools import partial

import pytest

from tests.unit.pacemaker.acting.file_cluster import TOOLS, FileCluster, find_tool


def require_tools():
    if missing := [tool for tool in TOOLS if not find_tool(tool)]:
        reason = f"Pacemaker's {', '.join(missing)} cannot be found; install pacemaker-cli-utils"
        if os.environ.get("CI") == "true":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


@pytest.fixture
def cluster_of(tmp_path):
    require_tools()
    return partial(FileCluster, tmp_path)


class Clock:
    seconds = 0

    def advance(self, seconds):
        self.seconds += seconds


@pytest.fixture
def clock(monkeypatch):
    """The time by which promotion scores age."""
    clock = Clock()
    monkeypatch.setattr("fabroll.clusters.pacemaker.replicas.now", lambda: clock.seconds)
    return clock
