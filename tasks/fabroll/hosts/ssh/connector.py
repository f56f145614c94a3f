"""From logins to shells, for one run."""

import fabric
from invoke.config import Config

from fabroll.hosts.local import LocalShell
from fabroll.hosts.ssh.options import Hop, Options, command_line_flags, hop_of, options_of
from fabroll.hosts.ssh.passwords import Passwords
from fabroll.hosts.ssh.shell import SshShell
from fabroll.hosts.ssh.switchboard import Switchboard
from fabroll.inventory.roster import Login
from fabroll.model.commands import Shell


class Connector:
    def __init__(self, config: Config | None = None) -> None:
        # Lazy, because Paramiko cannot parse every ssh_config.
        if config is None:
            config = fabric.Config(lazy=True)
            config.load_base_conf_files()
            config.merge()
        self._config = config
        self._options = options_of(config)
        self._options_by_config: dict[int, Options] = {id(config): self._options}
        self._adopted: dict[Login | str, Options] = {}
        self._shells: dict[tuple[str, Login], Shell] = {}
        self._switchboard = Switchboard()
        self._sudo_passwords = Passwords()

    def adopt(self, connection: fabric.Connection) -> Login:
        """The login that a caller's connection stands for. The connection is only read, never used."""
        config = connection.config
        if id(config) not in self._options_by_config:  # Reading one takes time, and a fleet shares it.
            self._options_by_config[id(config)] = options_of(config)
        hop = hop_of(connection, self._options_by_config[id(config)])
        self._adopted[hop.login] = self._adopted[hop.login.address] = hop.options
        return hop.login

    def shell(self, name: str, login: Login) -> Shell:
        """Nothing is looked up or opened until the shell's first command."""
        # An inventory may have added to an adopted login, or given its alias an address.
        candidates = (self._adopted.get(key) for key in (login, login.address, name))
        options = next(filter(None, candidates), self._options)
        secret = login.become_password or options.sudo_password or self._options.sudo_password
        if login.local:
            become = login.become is not False
            return LocalShell(name, become=become, config=options.config, sudo_password=secret)
        shell = SshShell(name, Hop(login, options), self._switchboard, self._sudo_passwords.guard(secret))
        return self._shells.setdefault((name, login), shell)

    def resume_flags(self) -> list[str]:
        """The flags that make another run connect as this one does."""
        return command_line_flags(self._config)

    def close(self) -> None:
        self._switchboard.pool.close()
