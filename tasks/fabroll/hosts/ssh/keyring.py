"""The operator's keys, from files and from the agent, in the order in which to offer them."""

import copy
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob, UnknownKeyType

from fabroll.hosts.ssh.certificates import CERTIFICATE_SUFFIX
from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Credentials

_UNUSABLE = (OSError, ValueError, UnsupportedAlgorithm, UnknownKeyType, paramiko.SSHException)


class _AgentKey(paramiko.AgentKey):
    public_blob = None  # Paramiko 3 leaves it unset, then reads it.

    def asbytes(self) -> bytes:
        return self.blob  # Paramiko's own strips a certificate down to its key, which no server accepts.


class _Agent(AgentSSH):
    """Paramiko's own knows only $SSH_AUTH_SOCK, and waits for ever."""

    def keys_over(self, connection: socket.socket) -> list[paramiko.AgentKey]:
        self._connect(connection)  # type: ignore[attr-defined]
        return [_AgentKey(self, key.blob, key.comment) for key in self.get_keys()]


@contextmanager
def agent_keys(path: str | None, deadline: Deadline) -> Iterator[list[paramiko.AgentKey]]:
    """The agent's keys, which can sign until the block ends. As in ssh, a dead agent is no error."""
    with socket.socket(socket.AF_UNIX) as connection:
        keys = []
        if path:
            with suppress(OSError, paramiko.SSHException):
                connection.settimeout(deadline.remaining / 2)
                connection.connect(path)
                keys = _Agent().keys_over(connection)
                connection.settimeout(deadline.remaining)
        yield keys


class Keyring:
    """Reads each key file once in a run, since unlocking or validating one takes longer than a login."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read: dict[tuple[Path, str | None], paramiko.PKey | str] = {}

    def offers(
        self, credentials: Credentials, in_agent: list[paramiko.AgentKey]
    ) -> Iterator[tuple[str, paramiko.PKey | str]]:
        """Each key with its name, likeliest first. In place of a key that cannot be used is the reason."""
        unoffered = list(in_agent)
        if credentials.key:
            yield "the key in connect_kwargs", credentials.key
        for path in credentials.named_key_files:
            yield from self._from_file(path, credentials, unoffered)
        stock_files = [path for path in credentials.stock_key_files if os.access(path, os.F_OK)]
        if not credentials.identities_only:
            stock_keys = set(map(_public_half, stock_files))
            for key in sorted(unoffered, key=lambda key: _bare(key) not in stock_keys):
                yield f"{key.comment or key.name} from the agent", key
        for path in stock_files:
            if credentials.identities_only or _public_half(path) not in set(map(_bare, in_agent)):
                yield from self._from_file(path, credentials, unoffered)

    def _from_file(
        self, path: Path, credentials: Credentials, unoffered: list[paramiko.AgentKey]
    ) -> Iterator[tuple[str, paramiko.PKey | str]]:
        public = _public_half(path)
        held = [key for key in unoffered if _bare(key) == public]
        for each in held:
            unoffered.remove(each)
        key = held[0] if held else self._load(path, credentials.passphrase or credentials.password)
        if not isinstance(key, str):
            for certificate in (*credentials.certificate_files, Path(f"{path}-cert.pub")):
                if certified := _certified(key, certificate):
                    yield str(certificate), certified
        yield str(path), key
        yield from ((f"{path} from the agent", each) for each in held[1:])

    def _load(self, path: Path, passphrase: str | None) -> paramiko.PKey | str:
        with self._lock:
            if (path, passphrase) not in self._read:
                self._read[path, passphrase] = _read_key(path, passphrase)
            return self._read[path, passphrase]


def _read_key(path: Path, passphrase: str | None) -> paramiko.PKey | str:
    try:
        key = paramiko.PKey.from_path(path)
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    except (TypeError, *_UNUSABLE) as error:
        if "password" not in f"{error} {error.__context__}".lower():  # Its type varies with the version.
            return "is no private key of a supported type"
        if not passphrase:
            return "needs a passphrase (use ssh-add, or --prompt-for-passphrase)"
        try:
            key = paramiko.PKey.from_path(path, str(passphrase).encode())  # type: ignore[arg-type]
        except _UNUSABLE:
            return "is not unlocked by the passphrase"
    key.public_blob = None  # A certificate is offered separately, so that an expired one hides no good key.
    return key


def _public_half(path: Path) -> bytes | None:
    with suppress(*_UNUSABLE):
        return PublicBlob.from_file(str(path).removesuffix(".pub") + ".pub").key_blob
    return None


def _bare(key: paramiko.PKey) -> bytes:
    """The public key, without the certificate that an agent's may come in."""
    return _key_within(key.get_name(), key.asbytes())


def _key_within(kind: str, blob: bytes) -> bytes:
    with suppress(*_UNUSABLE):
        return paramiko.PKey.from_type_string(kind.removesuffix(CERTIFICATE_SUFFIX), blob).asbytes()
    return blob  # A type that only the agent understands, such as a security key's.


def _certified(key: paramiko.PKey, certificate_file: Path) -> paramiko.PKey | None:
    try:
        certificate = PublicBlob.from_file(certificate_file)
    except _UNUSABLE:
        return None
    if _key_within(certificate.key_type, certificate.key_blob) != _bare(key):
        return None
    certified = _AgentKey(key.agent, key.blob) if isinstance(key, _AgentKey) else copy.copy(key)
    certified.public_blob = certificate
    return certified
