from unittest.mock import Mock

from fabroll.hosts.ssh.client import MOST_OPEN, Pool
from fabroll.inventory.roster import Login
from tests.unit.ssh.checks import works
from tests.unit.ssh.sshd import wait_until


def held_connections(pool, count):
    connections = [Mock() for _ in range(count)]
    for connection in connections:
        pool.add(connection)
    return connections


def closed(connections):
    return [connection.close.called for connection in connections]


def test_the_least_recently_used_idle_connection_makes_room():
    pool = Pool()
    connections = held_connections(pool, MOST_OPEN)
    pool.release(connections[2])
    pool.release(connections[1])

    pool.add(Mock())

    assert [connection for connection in connections if connection.close.called] == [connections[2]]
    assert not pool.hold(connections[2])


def test_connections_in_use_exceed_the_limit_until_they_are_released():
    pool = Pool(limit=2)
    connections = held_connections(pool, 3)
    assert closed(connections) == [False, False, False]

    for connection in connections:
        pool.release(connection)

    assert closed(connections) == [True, False, False]


def test_a_retired_connection_is_closed_by_its_last_user():
    pool = Pool()
    (connection,) = held_connections(pool, 1)
    assert pool.hold(connection)

    assert pool.retire(connection)
    pool.release(connection)
    assert not pool.hold(connection)
    assert not connection.close.called

    pool.release(connection)
    assert connection.close.called


def test_an_evicted_shell_connects_again_and_close_leaves_nothing(operator, relay, mocker):
    mocker.patch("fabroll.hosts.ssh.client.Pool", return_value=Pool(limit=2))
    connector = operator.connector()
    shells = [connector.shell(f"web{number}", Login("127.0.0.1", port=relay.port)) for number in range(3)]

    assert all(works(shell) for shell in (*shells, shells[2], shells[0]))

    assert relay.connections == 4
    wait_until(lambda: relay.open_connections == 2)
    connector.close()
    wait_until(lambda: relay.open_connections == 0)


def test_each_host_in_hand_makes_room_for_a_connection():
    pool = Pool(limit=1)
    with pool.widened():
        connections = held_connections(pool, 2)
        for connection in connections:
            pool.release(connection)
        assert closed(connections) == [False, False]

    pool.add(Mock())

    assert closed(connections) == [True, True]
