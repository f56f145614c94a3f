"""Debian's Redis, keepalived, PostgreSQL and MariaDB, set going on the hosts of a `databases` lab."""

from ..addresses import VIRTUAL_IPS, address_of

PASSWORD = "lab-only-secret"

_ENABLE = "SYSTEMCTL_SKIP_SYSV=1 systemctl enable"  # The SysV scripts would cost seconds.
_RESET = r"""
systemctl stop redis-server redis-sentinel keepalived postgresql mariadb; systemctl reset-failed
rm -f /etc/systemd/system/multi-user.target.wants/{redis-*,keepalived,postgresql,mariadb}.service
for cluster in $(ls -d /etc/postgresql/*/lab); do
  pg_dropcluster --stop $(echo $cluster | cut -d/ -f4) lab
done
sed -i '/^# lab$/,$d' /etc/redis/redis.conf
rm -f /etc/keepalived/keepalived.conf /etc/mysql/mariadb.conf.d/99-lab.cnf /var/lib/mysql/master.info
"""


def reset(lab):
    for host in lab.masters:
        lab.on(host, _RESET, check=False)


def start_redis(lab, host, *, replica_of=None, password=None):
    lines = ["# lab", "bind 0.0.0.0", "protected-mode no", 'save ""', "repl-diskless-sync-delay 0"]
    lines += [f"requirepass {password}", f"masterauth {password}"] if password else []
    lines += [f"replicaof {address_of(replica_of)} 6379"] if replica_of else []
    text = "\n".join(lines)
    lab.on(host, f"echo '{text}' >>/etc/redis/redis.conf; {_ENABLE} --now redis-server")
    if replica_of:
        lab.eventually(lambda: "link_status:up" in redis(lab, host, "info", password), "Redis to replicate")


def redis(lab, host, command, password=None):
    return lab.on(host, f"{f'REDISCLI_AUTH={password} ' if password else ''}redis-cli {command}")


def start_keepalived(lab):
    """The first host gets the virtual IP, and does not take it back once it has lost it."""
    for rank, host in enumerate(lab.masters):
        lab.write(
            host,
            "/etc/keepalived/keepalived.conf",
            f"vrrp_instance web {{\n  interface eth0\n  virtual_router_id 77\n  priority {150 - 10 * rank}\n"
            f"  advert_int 0.2\n  version 3\n  nopreempt\n"
            f"  virtual_ipaddress {{\n    {VIRTUAL_IPS[0]}/24\n  }}\n}}\n",
        )
        lab.on(host, f"{_ENABLE} --now keepalived")
        lab.eventually(lambda: VIRTUAL_IPS[0] in lab.on(lab.masters[0], "ip addr"), "the virtual IP")


def start_postgresql(lab, host, *, standby_of=None):
    script = """set -e; version=$(ls /usr/lib/postgresql); data=/var/lib/postgresql/$version/lab
        echo manual >/etc/postgresql/$version/main/start.conf
        pg_createcluster $version lab -o 'listen_addresses=*' -- --no-sync
        sed -i 's/^port = .*/port = 5432/' /etc/postgresql/$version/lab/postgresql.conf
        echo 'host replication all samenet trust' >>/etc/postgresql/$version/lab/pg_hba.conf
    """
    if standby_of:
        copy = f"pg_basebackup -h {address_of(standby_of)} -D $data -R --checkpoint=fast --no-sync"
        script += f"rm -r $data; runuser -u postgres -- {copy}\n"
    lab.on(host, script + f"{_ENABLE} postgresql; systemctl start postgresql@$version-lab")
    if standby_of:
        lab.eventually(lambda: lab.on(standby_of, "pgrep -f '[w]alsender.*streaming'"), "it to stream")


def start_mariadb(lab, host, *settings, command="systemctl start mariadb"):
    lines = ["[mysqld]", "bind_address=0.0.0.0", "skip_name_resolve", "innodb_buffer_pool_size=16M"]
    lab.write(host, "/etc/mysql/mariadb.conf.d/99-lab.cnf", "\n".join([*lines, *settings, ""]))
    lab.on(host, f"{_ENABLE} mariadb; {command}")


def follow_mariadb(lab, replica, primary):
    grant = f"SET sql_log_bin=0; GRANT REPLICATION SLAVE ON *.* TO copier IDENTIFIED BY '{PASSWORD}'"
    lab.on(primary, f'mariadb -e "{grant}"')
    source = f"MASTER_HOST='{address_of(primary)}', MASTER_USER='copier', MASTER_PASSWORD='{PASSWORD}'"
    lab.on(replica, f'mariadb -e "CHANGE MASTER TO {source}; START SLAVE"')
    lab.eventually(lambda: "Binlog Dump" in lab.on(primary, "mariadb-admin processlist"), "it to replicate")


def start_galera(lab, first, *others):
    members = ",".join(map(address_of, (first, *others)))
    for host in (first, *others):
        lab.on(host, "systemctl stop mariadb.socket")  # Galera's recovery needs the port for itself.
        start_mariadb(
            lab,
            host,
            *("binlog_format=row", "wsrep_on=ON", "wsrep_provider=/usr/lib/galera/libgalera_smm.so"),
            *(f"wsrep_cluster_address=gcomm://{members}", f"wsrep_node_address={address_of(host)}"),
            command="galera_new_cluster" if host == first else "systemctl start mariadb",
        )
