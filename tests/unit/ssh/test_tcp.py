import socket

import pytest

from fabroll.hosts.deadline import Deadline
from fabroll.hosts.ssh.connection import TcpOpener
from tests.unit.ssh.sshd import free_port


@pytest.fixture
def listener():
    """Its queue holds one connection. While that is full, the kernel ignores SYNs, as a dead host does."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        yield listener


@pytest.fixture
def opener(listener):
    return TcpOpener(*listener.getsockname(), socket.AF_UNSPEC)


def test_nagle_is_off(opener):
    with opener.open(Deadline(5)) as connection:
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_host_never_reached_gets_one_patient_attempt(listener, opener, mocker):
    with socket.create_connection(listener.getsockname()):
        attempts = mocker.spy(TcpOpener, "_connect")
        with pytest.raises(TimeoutError):
            opener.open(Deadline(0.4))

    assert attempts.call_count == 1


def test_a_host_reached_before_gets_fresh_attempts_and_sees_only_the_last(listener, opener, mocker):
    opener.open(Deadline(5)).close()
    attempts, connect = [], socket.socket.connect

    def come_back_at_the_third(connection, address):
        attempts.append(connection.gettimeout())
        if len(attempts) == 3:
            listener.accept()[0].close()
        connect(connection, address)

    mocker.patch.object(socket.socket, "connect", come_back_at_the_third)
    with opener.open(Deadline(10)) as connection:
        accepted, peer = listener.accept()
        accepted.close()
        assert peer == connection.getsockname()
    assert len(attempts) == 3
    assert max(attempts) < 1


def test_a_network_that_has_slowed_still_connects(listener, opener, mocker):
    opener.open(Deadline(5)).close()
    listener.accept()[0].close()
    connect = socket.socket.connect

    def needs_half_a_second(connection, address):
        if connection.gettimeout() < 0.5:
            raise TimeoutError
        connect(connection, address)

    mocker.patch.object(socket.socket, "connect", needs_half_a_second)
    with opener.open(Deadline(1.4)) as connection:
        assert connection.getpeername() == listener.getsockname()


def test_each_address_of_a_name_is_tried(listener, mocker):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as silent:
        places = [("127.0.0.1", free_port()), silent.getsockname(), listener.getsockname()]
        with socket.create_connection(silent.getsockname()):
            mocker.patch("socket.getaddrinfo", return_value=[(socket.AF_INET, 0, 0, "", at) for at in places])
            with TcpOpener("many", 22, socket.AF_UNSPEC).open(Deadline(0.6)) as connection:
                assert connection.getpeername() == listener.getsockname()
