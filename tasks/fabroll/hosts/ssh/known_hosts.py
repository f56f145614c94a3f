"""What the known_hosts files say about one host."""

import base64
import hashlib
import os
from dataclasses import dataclass, field

from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Trust
from fabroll.hosts.ssh.openssh import ask_openssh


@dataclass(frozen=True)
class PublicKey:
    kind: str
    encoded: str  # In base64, as in the files.

    def __str__(self) -> str:
        digest = hashlib.sha256(base64.b64decode(self.encoded)).digest()
        return f"{self.kind} SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


@dataclass
class KnownKeys:
    keys: dict[PublicKey, str] = field(default_factory=dict)  # Each with the file that lists it.
    authorities: set[PublicKey] = field(default_factory=set)
    revoked: set[PublicKey] = field(default_factory=set)


def listed_name(trust: Trust) -> str:
    return trust.name if trust.port == 22 else f"[{trust.name}]:{trust.port}"


def read_known_keys(host: str, name: str, trust: Trust, deadline: Deadline) -> KnownKeys:
    known = KnownKeys()
    for path in filter(os.path.isfile, trust.files):
        found = ask_openssh(host, ("ssh-keygen", "-q", "-F", name, "-f", str(path)), deadline)
        for line in found.stdout.splitlines():
            match line.split():
                case ["@cert-authority", _, kind, encoded, *_]:
                    known.authorities.add(PublicKey(kind, encoded))
                case ["@revoked", _, kind, encoded, *_]:
                    known.revoked.add(PublicKey(kind, encoded))
                case [hosts, kind, encoded, *_] if not hosts.startswith(("#", "@")):
                    known.keys.setdefault(PublicKey(kind, encoded), str(path))
    return known
