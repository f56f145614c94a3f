"""A real sshd on loopback, with its own keys. It shares this machine's init: only read through it."""

import base64
import hashlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


def require_sshd():
    if not SSHD:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("sshd is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


class Key:
    def __init__(self, path, kind="ed25519", passphrase="", *flags):
        self.path = path
        _keygen("-t", kind, "-N", passphrase, "-a", "1", "-C", path.name, "-f", path, *flags)
        self.public = " ".join(Path(f"{path}.pub").read_text().split()[:2])
        digest = hashlib.sha256(base64.b64decode(self.public.split()[1])).digest()
        self.fingerprint = "SHA256:" + base64.b64encode(digest).decode().rstrip("=")

    def certify(self, key, *flags):
        _keygen("-s", self.path, "-I", "test", *flags, f"{key.path}.pub")
        return Path(f"{key.path}-cert.pub")


def _keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True, capture_output=True)


class Sshd:
    """Its sessions have `home` as $HOME, and `home/bin` first on the PATH."""

    def __init__(self, directory, host_keys, user_key, *settings):
        require_sshd()
        self.port = free_port()
        self.host_key = host_keys[0]
        self.home = directory
        self._log = directory / "log"
        self._log.touch()
        (directory / "bin").mkdir()
        (directory / "authorized_keys").write_text(user_key.public + "\n")
        lines = (
            *settings,
            f"ListenAddress 127.0.0.1:{self.port}",
            *(f"HostKey {key.path}" for key in host_keys),
            f"AuthorizedKeysFile {directory}/authorized_keys",
            f"SetEnv HOME={directory} PATH={directory}/bin:/usr/bin:/bin",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "MaxStartups 100",
            "LogLevel VERBOSE",
            *(["PerSourcePenalties no"] if b"persourcepenalties" in Path(SSHD).read_bytes() else []),
        )
        (directory / "sshd_config").write_text("\n".join(lines) + "\n")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self._process = subprocess.Popen([SSHD, "-D", "-f", directory / "sshd_config", "-E", self._log])
        wait_until(lambda: "Server listening" in self.log or self._process.poll() is not None)
        assert self._process.poll() is None, self.log

    @property
    def log(self):
        return self._log.read_text()

    def close(self):
        self._process.terminate()
        self._process.wait()
