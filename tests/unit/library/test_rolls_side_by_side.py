"""Two rolls at once, in threads of one process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fabroll
from fabroll.extension import Setting, values
from fabroll.model import events
from tests.unit.library.public_world import HOSTS, M1, M2, M3, PublicWorld
from tests.unit.roll.helpers import codes, ending

W1, W2, W3 = WEB = ["w1.invalid", "w2.invalid", "w3.invalid"]
LABEL = Setting("label", values.text, "Any text.", default=None, scope="run")


class Labelled(fabroll.ClusterType):
    name = "the same in both"
    own_settings = (LABEL,)

    def __init__(self, survey):
        self.members, self.label = survey.members, survey.settings[LABEL]

    @classmethod
    def discover(cls, survey, found):
        return [cls(survey)]

    def drain(self, turn):
        turn.apply(fabroll.Change(self.label, (turn.host,), ("mark", self.label), ("unmark", self.label)))


@pytest.fixture
def world(tmp_path):
    world = PublicWorld(tmp_path / "state", [*HOSTS, *WEB])
    world.programs |= dict.fromkeys(["mark", "unmark"], lambda sent: None)
    return world


def at_once(world, *rolls):
    """Each one's result and events. The world's clock changes threads whenever one waits for a host."""

    def roll(options):
        heard = []
        try:
            return fabroll.rolling_restart(**options, on_event=heard.append), heard
        except fabroll.FabrollError as error:
            return error.result, heard

    with world.connected():
        return world.clock.side_by_side(roll, rolls, len(rolls))


def hosts_in(heard):
    return {getattr(event, "host", None) for event in heard} - {None}


def test_each_keeps_its_own_settings_changes_events_lock_and_journal(world):
    lockers = []

    def look_at_locks(host):
        lockers.append({name: text.split()[0] for name, text in world.locks().items()})

    (masters, of_masters), (web, of_web) = at_once(
        world,
        {"hosts": HOSTS, "mode": "system", "clusters": [Labelled], "label": "m", "after_host": look_at_locks},
        {"hosts": WEB, "units": "app", "clusters": [Labelled], "label": "w"},
    )

    assert (masters.done, web.done, world.locks()) == (HOSTS, WEB, {})
    assert lockers[0] == dict.fromkeys(HOSTS, masters.run_id) | dict.fromkeys(WEB, web.run_id)
    assert [world[name].restarts for name in (*HOSTS, *WEB)] == [{"system": 1}] * 3 + [{"app": 1}] * 3
    marks = [(sent.host, *sent.command) for sent in world.sent if sent.command[0] in world.programs]
    assert sorted(marks) == [(it, verb, it[0]) for it in (*HOSTS, *WEB) for verb in ("mark", "unmark")]
    assert (hosts_in(of_masters), hosts_in(of_web)) == (set(HOSTS), set(WEB))
    for result, others in ((masters, WEB), (web, HOSTS)):
        journal = (world.state_home / "fabroll" / f"{result.run_id}.jsonl").read_text()
        assert json.loads(journal.splitlines()[-1])["outcome"] == "done"
        assert [name for name in others if name in journal] == []


def test_one_that_fails_does_not_stop_the_other_and_is_resumed_alone(world):
    world[M1].faults.fails_at_boot = ("app",)

    (masters, _), (web, _) = at_once(world, *({"hosts": it, "units": "app"} for it in (HOSTS, WEB)))

    assert (ending(masters), ending(web)) == ((3, [], [M1], [M2, M3]), (0, WEB, [], []))
    assert list(world.locks()) == HOSTS
    world[M1].mend()
    resumed = world.resume()
    assert (resumed.run_id, resumed.done, world.locks()) == (masters.run_id, HOSTS, {})


def test_a_type_that_one_is_given_is_unknown_to_the_other(world):
    _, (web, heard) = at_once(
        world,
        {"hosts": HOSTS, "mode": "system", "clusters": [Labelled], "label": "m"},
        {"hosts": WEB, "mode": "system", "stop_after": 1},
    )

    assert (web.outcome, web.done) == ("paused", [W1])
    assert Labelled.name not in {it.made.cluster for it in heard if isinstance(it, events.Changing)}
    assert world.resume(hosts=WEB).done == WEB


@pytest.mark.parametrize("second", [{"mode": "system"}, {"resume": True}], ids=["roll", "resume"])
def test_on_one_cluster_the_second_finds_the_first_alive(world, second):
    (first, _), (refused, _) = at_once(world, {"hosts": HOSTS, "mode": "system"}, {"hosts": HOSTS, **second})

    assert (first.done, refused.outcome) == (HOSTS, "refused")
    assert "locked" in codes(refused)
    assert [world[name].restarts for name in HOSTS] == [{"system": 1}] * 3


def test_checks_that_overlap_are_never_given_each_others_answers(world):
    both_looking = threading.Barrier(2, timeout=30)

    def validate(is_healthy):
        asked = []

        def check(host):
            if not asked:
                both_looking.wait()
            asked.append(host)
            return is_healthy

        try:
            return fabroll.validate(hosts=HOSTS, mode="system", health_command=check).healthy, set(asked)
        except fabroll.Refused:
            return False, set(asked)

    with world.connected(), ThreadPoolExecutor(2) as threads:
        assert list(threads.map(validate, [True, False])) == [(True, set(HOSTS)), (False, set(HOSTS))]
