"""Which files HAProxy loads its servers' states from."""

import pytest

from fabroll.clusters.haproxy.servers import CONFIG_PROBE, parse_configs

LOAD = "load-server-state-from-file"


@pytest.mark.parametrize(
    ("of_global", "rest", "file"),
    [
        ("server-state-file /s", "backend web", None),
        ("server-state-file /s\nserver-state-base /b", f"defaults\n{LOAD} global\nbackend web", "/s"),
        ("server-state-file s\nserver-state-base /b/", f"listen web\n{LOAD} global", "/b/s"),
        ("server-state-file /s", f"defaults\n{LOAD} global\nbackend web\n{LOAD} none", None),
        ("server-state-base /b", f"backend web\n{LOAD} local", "/b/web"),
        ("server-state-base /b", f"backend web\n{LOAD} local\nserver-state-file-name", "/b/web"),
        ("", f"backend web\n{LOAD} local\nserver-state-file-name own", "own"),
    ],
)
def test_a_backends_file(tree, of_global, rest, file):
    tree.start(7, ["haproxy", "-f", str(tree.write("haproxy.cfg", f"global\n{of_global}\n{rest}"))])
    (config,) = parse_configs(tree.probe(CONFIG_PROBE))
    assert config.state_files.get("web") == file
