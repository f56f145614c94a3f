from unittest.mock import Mock

from fabroll.hosts.ssh.pool import MOST_OPEN, Pool
from fabroll.inventory.roster import Login
from tests.unit.ssh.checks import works
from tests.unit.ssh.sshd import wait_until


def held_links(pool, count):
    links = [Mock() for _ in range(count)]
    for link in links:
        pool.add(link)
    return links


def closed(links):
    return [link.close.called for link in links]


def test_the_least_recently_used_idle_link_makes_room():
    pool = Pool()
    links = held_links(pool, MOST_OPEN)
    pool.release(links[2])
    pool.release(links[1])

    pool.add(Mock())

    assert [link for link in links if link.close.called] == [links[2]]
    assert not pool.hold(links[2])


def test_links_in_use_exceed_the_limit_until_they_are_released():
    pool = Pool(limit=2)
    links = held_links(pool, 3)
    assert closed(links) == [False, False, False]

    for link in links:
        pool.release(link)

    assert closed(links) == [True, False, False]


def test_a_retired_link_is_closed_by_its_last_user():
    pool = Pool()
    (link,) = held_links(pool, 1)
    assert pool.hold(link)

    assert pool.retire(link)
    pool.release(link)
    assert not pool.hold(link)
    assert not link.close.called

    pool.release(link)
    assert link.close.called


def test_an_evicted_shell_connects_again_and_close_leaves_nothing(operator, relay, mocker):
    mocker.patch("fabroll.hosts.ssh.switchboard.Pool", return_value=Pool(limit=2))
    connector = operator.connector()
    shells = [connector.shell(f"web{number}", Login("127.0.0.1", port=relay.port)) for number in range(3)]

    assert all(works(shell) for shell in (*shells, shells[2], shells[0]))

    assert relay.connections == 4
    wait_until(lambda: relay.open_connections == 2)
    connector.close()
    wait_until(lambda: relay.open_connections == 0)


def test_each_host_in_hand_makes_room_for_a_link():
    pool = Pool(limit=1)
    with pool.widened():
        links = held_links(pool, 2)
        for link in links:
            pool.release(link)
        assert closed(links) == [False, False]

    pool.add(Mock())

    assert closed(links) == [True, True]
