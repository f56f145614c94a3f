"""PostgreSQL with streaming replicas, laid out for PAF, and just enough of a client to write to it."""

import socket
import struct

from ..addresses import VIRTUAL_IPS, WORKSTATION, address_of, full_name
from ..machine import execute

PACKAGES = ("postgresql", "resource-agents-paf")
DATA = "/var/lib/postgresql/data"
SOCKETS = "/tmp"

_PROTOCOL_3 = 3 << 16


def bindir(disk):
    (version,) = disk.path("/usr/lib/postgresql").iterdir()
    return f"/usr/lib/postgresql/{version.name}/bin"


def install(primary, replicas):
    """Create the database on one disk, and copy it to the others while it is shut down."""
    primary.shell(f"runuser -u postgres -- {bindir(primary)}/initdb --no-sync --auth=trust {DATA}")
    create_table = f"runuser -u postgres -- {bindir(primary)}/postgres --single -D {DATA} postgres"
    primary.shell(f"echo 'CREATE TABLE rows (id bigint PRIMARY KEY)' | {create_table}")
    for disk in replicas:
        execute("cp", "--archive", primary.path(DATA), disk.path(DATA))
        disk.shell(f"runuser -u postgres touch {DATA}/standby.signal")
    for disk in (primary, *replicas):
        _configure(disk)


def _configure(disk):
    name = full_name(disk.name)
    settings = {
        "listen_addresses": "*",
        "unix_socket_directories": f"{SOCKETS},/run/postgresql",
        "cluster_name": name,
        "shared_buffers": "16MB",
        "wal_keep_size": "256MB",
        "wal_retrieve_retry_interval": "1s",
        "recovery_target_timeline": "latest",
        "primary_conninfo": f"host={VIRTUAL_IPS[0]} application_name={name}",
    }
    access = [
        "local all all trust",
        # A node must not replicate from itself while it still holds the virtual IP.
        f"host replication all {address_of(name)}/32 reject",
        f"host replication all {VIRTUAL_IPS[0]}/32 reject",
        "host replication all samenet trust",
        f"host all all {WORKSTATION}/32 trust",
    ]
    disk.write(f"{DATA}/postgresql.conf", "".join(f"{key} = '{value}'\n" for key, value in settings.items()))
    disk.write(f"{DATA}/pg_hba.conf", "\n".join(access) + "\n")


class Store:
    """The table `rows`, at the virtual IP."""

    def write(self, row):
        _query(f"INSERT INTO rows VALUES ({row})")

    def rows(self):
        return set(map(int, _query("SELECT id FROM rows")))

    def leader(self):
        names = _query("SELECT current_setting('cluster_name') WHERE NOT pg_is_in_recovery()")
        return names[0] if names else None


def _query(sql):
    """Run one statement, which returns one column at most, on a connection of its own."""
    with (
        socket.create_connection((VIRTUAL_IPS[0], 5432), timeout=1) as server,
        server.makefile("rb") as replies,
    ):
        server.sendall(_with_length(struct.pack("!i", _PROTOCOL_3) + b"user\0postgres\0\0"))
        _read_until_ready(replies)
        server.sendall(b"Q" + _with_length(sql.encode() + b"\0"))
        values = _read_until_ready(replies)
        server.sendall(b"X" + _with_length(b""))
        return values


def _with_length(body):
    return struct.pack("!i", len(body) + 4) + body


def _read_until_ready(replies):
    values = []
    while len(header := replies.read(5)) == 5:
        kind, length = struct.unpack("!ci", header)
        body = replies.read(length - 4)
        if kind == b"Z":
            return values
        if kind == b"E":
            raise ConnectionError(body)
        if kind == b"D":
            values.append(body[6:].decode())  # After the count of columns and the value's length.
    raise ConnectionError("the server hung up")
