"""Which files HAProxy loads its servers' states from, and when they are corrected."""

import pytest

from fabroll.clusters.haproxy.servers import CONFIG_PROBE, parse_configs
from fabroll.model.commands import Output, command_name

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


@pytest.fixture
def corrections(pool):
    """The commands that correct the pool's state file. Its `output` is what each of them gives."""

    class Corrections(list):
        output = Output(0)

    def answer(command):
        if command_name(command) == "haproxy-correct":
            sent.append(command)
            return sent.output
        return Output(0) if command_name(command) in ("haproxy-checksum", "haproxy-saved") else usual(command)

    sent, usual, pool.lb.answer = Corrections(), pool.lb.answer, answer
    pool.lb.probed["haproxy"] += f"server-state-file /s\nbackend web\n{LOAD} global\nserver w1 192.0.2.1:80"
    return sent


@pytest.mark.parametrize(("state", "switches"), [("ready", 1), ("maint", 0)])
def test_it_is_corrected_once_for_each_switch(pool, corrections, state, switches):
    pool.w1.state = state
    cluster, turn = pool.discover(), pool.turn("w1")
    cluster.drain(turn)
    cluster.drain(turn)
    assert (len(pool.haproxy.orders), len(corrections), turn.notes) == (switches, switches, [])


def test_a_resumed_run_corrects_it_although_it_switches_nothing(pool, corrections):
    cluster, turn = pool.discover(), pool.turn("w1")
    cluster.drain(turn)
    corrections.clear()

    pool.discover(resume=True).drain(turn)

    assert (pool.haproxy.orders, len(corrections)) == (["web/w1 maint"], 1)


def test_a_correction_that_fails_is_noted(pool, corrections):
    corrections.output = Output(1, "", "Read-only file system")
    cluster, turn = pool.discover(), pool.turn("w1")
    cluster.drain(turn)
    (note,) = turn.notes
    assert note.startswith("/s on lb may have web/w1 saved")
    assert "Read-only file system" in note
