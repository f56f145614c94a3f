"""Throw-away SSH keys and certificates, made anew for each lab."""

from dataclasses import dataclass
from pathlib import Path

from .addresses import ADDRESSES, DOMAIN, VIRTUAL_IPS, full_name
from .machine import STATE, execute, write

SUDO_PASSWORD = "lab-only-password"

_FOLDER = STATE / "credentials"
OPERATOR_KEY = _FOLDER / "id_ed25519"
KNOWN_HOSTS = _FOLDER / "known_hosts"


@dataclass(frozen=True)
class Certificate:
    crt: Path
    key: Path


CA, API, ETCD = (Certificate(_FOLDER / f"{n}.crt", _FOLDER / f"{n}.key") for n in ("ca", "api", "etcd"))


def create():
    _FOLDER.mkdir(mode=0o700, parents=True)
    _generate_ssh_key(OPERATOR_KEY)
    _issue(CA, "-addext", "keyUsage=critical,keyCertSign")
    names = [f"DNS:*.{DOMAIN}", *(f"IP:{address}" for address in (*ADDRESSES.values(), *VIRTUAL_IPS))]
    _issue_signed(API, names)
    _issue_signed(ETCD, [*names, "DNS:localhost", "IP:127.0.0.1"])


def create_host_key(path, name, address):
    """Generate a host's key at `path`, and record it in the lab's known_hosts."""
    _generate_ssh_key(path)
    with KNOWN_HOSTS.open("a") as known_hosts:
        known_hosts.write(f"{full_name(name)},{name},{address} {public_half(path)}\n")


def public_half(key):
    return key.with_suffix(".pub").read_text().strip()


def equip_ssh_client(home):
    """Let the owner of `home` log in to every lab host."""
    write(home / ".ssh/id_ed25519", OPERATOR_KEY.read_text(), 0o600)
    write(home / ".ssh/id_ed25519.pub", public_half(OPERATOR_KEY) + "\n")
    write(home / ".ssh/known_hosts", KNOWN_HOSTS.read_text())


def _generate_ssh_key(path):
    execute("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path)


def _issue_signed(certificate, names):
    _issue(
        certificate,
        *("-CA", CA.crt, "-CAkey", CA.key),
        *("-addext", "basicConstraints=CA:FALSE"),
        *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
        *("-addext", f"subjectAltName={','.join(names)}"),
    )


def _issue(certificate, *options):
    execute(
        *("openssl", "req", "-x509", "-nodes", "-days", "30", "-subj", f"/CN=lab-{certificate.crt.stem}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-keyout", certificate.key, "-out", certificate.crt, *options),
    )
