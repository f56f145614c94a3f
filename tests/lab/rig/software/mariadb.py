"""MariaDB, with replicas or with Galera, and just enough of a client to write to it."""

import socket
import struct

from ..addresses import VIRTUAL_IPS, address_of, full_name
from ..machine import execute

PACKAGES = ("mariadb-server", "rsync")
AGENT_LOGIN = ("agent", "secret")

# The agent elects no instance that has never seen a transaction.
_SET_UP = """\
FLUSH PRIVILEGES;
CREATE DATABASE lab;
CREATE TABLE lab.written (id bigint PRIMARY KEY) ENGINE=InnoDB;
INSERT INTO mysql.gtid_slave_pos VALUES (0, 1, 1, 1);
CREATE USER writer;
GRANT SELECT, INSERT ON lab.* TO writer;
GRANT ALL ON *.* TO {} IDENTIFIED BY '{}';
""".format(*AGENT_LOGIN)
_PROTOCOL_41, _SECURE_CONNECTION, _UTF8 = 0x200, 0x8000, 33
_QUERY, _QUIT = b"\x03", b"\x01"


def install(disks, *, galera):
    """Set the database up on one disk, and copy it to the others while it is shut down."""
    first, *others = disks
    first.write("/root/set-up.sql", _SET_UP)
    first.shell("mariadbd --user=mysql --bootstrap --innodb-use-native-aio=0 </root/set-up.sql")
    for disk in others:
        execute("cp", "--archive", f"{first.path('/var/lib/mysql')}/.", disk.path("/var/lib/mysql"))
    for number, disk in enumerate(disks, 1):
        settings = {
            "bind_address": "0.0.0.0",
            "skip_name_resolve": 1,
            "server_id": number,
            "binlog_format": "row",
            "innodb_buffer_pool_size": "16M",
            "innodb_use_native_aio": 0,
        }
        settings |= (
            _galera_settings(disk.name, disks) if galera else {"log_bin": "changes", "relay_log": "relayed"}
        )
        lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
        disk.path("/etc/systemd/system/sockets.target.wants/mariadb.socket").unlink(missing_ok=True)
        disk.shell("install --directory --owner=mysql /var/log/mysql")
        disk.write("/etc/mysql/mariadb.conf.d/99-lab.cnf", f"[mysqld]\n{lines}")


def _galera_settings(name, disks):
    return {
        "wsrep_on": "ON",
        "wsrep_provider": "/usr/lib/galera/libgalera_smm.so",
        "wsrep_provider_options": "'gcache.size=8M'",
        "wsrep_cluster_address": f"gcomm://{','.join(full_name(disk.name) for disk in disks)}",
        "wsrep_node_name": full_name(name),
        "wsrep_node_address": address_of(name),
        "wsrep_sync_wait": 1,
    }


class Store:
    """The table `lab.written`, at the virtual IP."""

    def write(self, row):
        _query(f"INSERT INTO lab.written VALUES ({row})")

    def rows(self):
        return set(map(int, _query("SELECT id FROM lab.written")))

    def leader(self):
        return next(iter(_query("SELECT @@hostname FROM DUAL WHERE NOT @@read_only")), None)


def _query(sql):
    """Run one statement, which returns one short column at most, on a connection of its own."""
    with (
        socket.create_connection((VIRTUAL_IPS[0], 3306), timeout=1) as server,
        server.makefile("rb") as replies,
    ):
        _read(replies)  # The greeting.
        login = struct.pack("<IIB23x", _PROTOCOL_41 | _SECURE_CONNECTION, 1 << 24, _UTF8) + b"writer\0\0"
        server.sendall(_packet(login, number=1))
        _read(replies)
        server.sendall(_packet(_QUERY + sql.encode()))
        values = []
        if _read(replies)[0]:  # The count of columns. The column, then the rows, each end in a marker.
            _read_until_marker(replies)
            values = [row[1:].decode() for row in _read_until_marker(replies)]
        server.sendall(_packet(_QUIT))
        return values


def _packet(body, number=0):
    return len(body).to_bytes(3, "little") + bytes([number]) + body


def _read(replies):
    body = replies.read(int.from_bytes(replies.read(4)[:3], "little"))
    if not body or body.startswith(b"\xff"):
        raise ConnectionError(body or "the server hung up")
    return body


def _read_until_marker(replies):
    packets = []
    while not (body := _read(replies)).startswith(b"\xfe"):
        packets.append(body)
    return packets
