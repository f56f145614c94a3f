"""etcd as Debian lays it out, and a client of its JSON gateway."""

import base64
import http.client
import json
import ssl

from .. import credentials
from ..addresses import address_of, full_name

_CA, _CERTIFICATE, _KEY = "/etc/etcd/ca.crt", "/etc/etcd/server.crt", "/etc/etcd/server.key"
_TLS_SETTINGS = {
    "TRUSTED_CA_FILE": _CA,
    "CERT_FILE": _CERTIFICATE,
    "KEY_FILE": _KEY,
    "CLIENT_CERT_AUTH": "true",
}


def install(disk, members, *, tls):
    scheme = "https" if tls else "http"
    url = {member: f"{scheme}://{address_of(member)}" for member in members}
    settings = {
        "NAME": disk.name,
        "INITIAL_CLUSTER": ",".join(f"{member}={url[member]}:2380" for member in members),
        "LISTEN_PEER_URLS": f"{url[disk.name]}:2380",
        "INITIAL_ADVERTISE_PEER_URLS": f"{url[disk.name]}:2380",
        "LISTEN_CLIENT_URLS": f"{scheme}://0.0.0.0:2379",
        "ADVERTISE_CLIENT_URLS": f"{url[disk.name]}:2379",
    }
    if tls:
        settings |= {side + name: value for side in ("", "PEER_") for name, value in _TLS_SETTINGS.items()}
        disk.write(_CA, credentials.CA.crt.read_text())
        disk.write(_CERTIFICATE, credentials.ETCD.crt.read_text())
        disk.write(_KEY, credentials.ETCD.key.read_text(), 0o600)
        disk.shell(f"chown etcd: {_KEY}")
    disk.write("/etc/default/etcd", "".join(f"ETCD_{name}={value}\n" for name, value in settings.items()))
    disk.enable("etcd")


def etcdctl(host, *, tls):
    """The start of a command line, to be run on `host`, that speaks to its own member."""
    if not tls:
        return "ETCDCTL_API=3 etcdctl"
    files = f"--cacert={_CA} --cert={_CERTIFICATE} --key={_KEY}"
    return f"ETCDCTL_API=3 etcdctl --endpoints=https://{address_of(host)}:2379 {files}"


def leader_among(lab, hosts, *, tls):
    """The first that says of itself that it leads, or None."""

    def leads(host):
        (answer,) = json.loads(lab.on(host, f"{etcdctl(host, tls=tls)} endpoint status --write-out=json"))
        return answer["Status"].get("leader") == answer["Status"]["header"]["member_id"]

    return next(filter(leads, hosts), None)


class Store:
    """Rows as keys. It stays with one member until that fails, then turns to the next."""

    def __init__(self, members, *, tls):
        self._members = list(members)
        self._tls = None
        self._term = 0
        self._names = {}
        if tls:
            self._tls = ssl.create_default_context(cafile=credentials.CA.crt)
            self._tls.load_cert_chain(credentials.ETCD.crt, credentials.ETCD.key)

    def write(self, row):
        self._call("kv/put", key=_encode(f"rows/{row}"))

    def rows(self):
        found = self._call("kv/range", key=_encode("rows/"), range_end=_encode("rows0")).get("kvs", [])
        return {int(base64.b64decode(entry["key"]).removeprefix(b"rows/")) for entry in found}

    def leader(self):
        """None during an election, or when the member that was asked is behind the times."""
        if not self._names:
            self._names = {
                m["ID"]: full_name(m["name"]) for m in self._call("cluster/member/list")["members"]
            }
        status = self._call("maintenance/status")
        if int(status["raftTerm"]) < self._term:
            return None
        self._term = int(status["raftTerm"])
        return self._names.get(status.get("leader"))

    def _call(self, method, **request):
        address = address_of(self._members[0])
        if self._tls:
            connection = http.client.HTTPSConnection(address, 2379, timeout=1, context=self._tls)
        else:
            connection = http.client.HTTPConnection(address, 2379, timeout=1)
        try:
            connection.request("POST", f"/v3beta/{method}", json.dumps(request))  # 3.3 has no /v3.
            response = connection.getresponse()
            if response.status != 200:
                raise ConnectionError(response.read())
            return json.load(response)
        except (OSError, http.client.HTTPException) as error:
            self._members.append(self._members.pop(0))
            raise ConnectionError(f"etcd at {address}: {error}") from error
        finally:
            connection.close()


def _encode(text):
    return base64.b64encode(text.encode()).decode()
