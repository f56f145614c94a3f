import getpass
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import fabric
import pytest

from fabroll.hosts.ssh import Connector
from fabroll.inventory.roster import Login
from tests.unit.ssh.relay import Relay
from tests.unit.ssh.scripted_server import ScriptedServer
from tests.unit.ssh.sshd import Key, Sshd


class Operator:
    """Someone with a $HOME of their own, and a default key that the test servers accept."""

    def __init__(self, home, key, cleanup):
        self.ssh = home / ".ssh"
        self.ssh.mkdir(parents=True)
        self.user = getpass.getuser()
        self._cleanup, self._connectors = cleanup, []
        self.key_file = Path(shutil.copy(key.path, self.ssh / "id_ed25519"))
        shutil.copy(f"{key.path}.pub", self.ssh / "id_ed25519.pub")

    def configure(self, *lines):
        (self.ssh / "config").write_text("\n".join(lines) + "\n")

    def know(self, *lines):
        with (self.ssh / "known_hosts").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def trust(self, server, port=None):
        self.know(f"[127.0.0.1]:{port or server.port} {server.host_key.public}")

    def config(self, **overrides):
        return fabric.Config(overrides=overrides, system_ssh_path=str(self.ssh / "system_config"))

    def connector(self, config=None):
        self._connectors.append(Connector(config or self.config()))
        return self._cleanup.enter_context(closing(self._connectors[-1]))

    def hang_up(self):
        """Each shell's next command makes a new connection."""
        for connector in self._connectors:
            connector.close()

    def shell(self, server, config=None, **login):
        return self.connector(config).shell("web1", Login("127.0.0.1", port=server.port, **login))

    def shell_to(self, alias, config=None, **login):
        return self.connector(config).shell("web1", Login(alias, **login))


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def user_key(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("keys") / "user")


@pytest.fixture(scope="session")
def host_keys(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    return [
        Key(directory / "ed25519"),
        Key(directory / "ecdsa", "ecdsa"),
        Key(directory / "rsa", "rsa", "", "-b", "2048"),
    ]


@pytest.fixture
def new_key(tmp_path):
    return lambda name, *details: Key(tmp_path / name, *details)


@pytest.fixture
def operator(tmp_path, monkeypatch, user_key, cleanup):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return Operator(tmp_path / "home", user_key, cleanup)


@pytest.fixture
def start_sshd(tmp_path_factory, host_keys, user_key, cleanup):
    def start(*settings, host_keys=host_keys, user_key=user_key):
        server = Sshd(tmp_path_factory.mktemp("sshd"), host_keys, user_key, *settings)
        return cleanup.enter_context(closing(server))

    return start


@pytest.fixture
def stranger(start_sshd):
    """A server that the operator has not met."""
    return start_sshd()


@pytest.fixture
def sshd(stranger, operator):
    operator.trust(stranger)
    return stranger


@pytest.fixture
def relay(stranger, operator, start_relay):
    relay = start_relay(stranger)
    operator.trust(stranger, relay.port)
    return relay


@pytest.fixture
def sudo(sshd, mocker):
    """The directory of the fake sudo's rules. Whoever runs the tests counts as an ordinary user."""
    mocker.patch("fabroll.hosts.ssh.shell._SUPERUSER", "nobody")
    shutil.copy(Path(__file__).with_name("fake_sudo.sh"), sshd.home / "bin" / "sudo")
    (sshd.home / "sudo").mkdir()
    return sshd.home / "sudo"


@pytest.fixture
def start_scripted(host_keys, operator, cleanup):
    def start(**script):
        server = cleanup.enter_context(closing(ScriptedServer(host_keys[0], **script)))
        operator.trust(server)
        return server

    return start


@pytest.fixture
def start_relay(cleanup):
    return lambda server: cleanup.enter_context(closing(Relay(server.port)))
