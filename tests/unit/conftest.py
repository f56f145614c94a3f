import pytest

from tests.unit.host_tree import Tree


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)
