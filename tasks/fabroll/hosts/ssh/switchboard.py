"""What all the connections of a run share: the pool, the keys, the passwords and the jump hosts."""

from fabroll.hosts.ssh.dialer import Dialer
from fabroll.hosts.ssh.endpoint import Endpoint
from fabroll.hosts.ssh.keyring import Keyring
from fabroll.hosts.ssh.line import Line
from fabroll.hosts.ssh.passwords import Passwords
from fabroll.hosts.ssh.pool import Pool


class Switchboard:
    def __init__(self) -> None:
        self.pool = Pool()
        self._keyring = Keyring()
        self._login_passwords = Passwords()
        self._jump_hosts: dict[Endpoint, Line] = {}

    def line(self, host: str, endpoint: Endpoint) -> Line:
        password = self._login_passwords.guard(endpoint.credentials.password)
        jump_host = self._jump_host(endpoint.via) if isinstance(endpoint.via, Endpoint) else None
        dialer = Dialer(host, endpoint, self._keyring, password, jump_host)
        return Line(host, dialer.dial, self.pool, endpoint.patience)

    def _jump_host(self, endpoint: Endpoint) -> Line:
        return self._jump_hosts.setdefault(endpoint, self.line(endpoint.hostname, endpoint))
