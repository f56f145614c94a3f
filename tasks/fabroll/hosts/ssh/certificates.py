"""Host certificates. Paramiko proves that the host holds the key in one, and checks nothing else."""

import base64
import time
from fnmatch import fnmatchcase

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko.pkey import PublicBlob

from fabroll.hosts.ssh.known_hosts import KnownKeys, PublicKey

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"


class RevokedAuthority(Exception):
    """Unlike a flaw, this cannot be made good by the key being known in its own right."""


def certificate_flaw(blob: PublicBlob, hostname: str, known: KnownKeys) -> str | None:
    """Why the certificate does not vouch for `hostname`, or None if it does."""
    try:
        certificate = serialization.load_ssh_public_identity(
            blob.key_type.encode() + b" " + base64.b64encode(blob.key_blob)
        )
        assert isinstance(certificate, serialization.SSHCertificate)
        certificate.verify_cert_signature()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return "has a signature that cannot be verified"
    signer = certificate.signature_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    authority = PublicKey(*signer.decode().split())
    if authority in known.revoked:
        raise RevokedAuthority(str(authority))

    names = [name.decode(errors="replace") for name in certificate.valid_principals] or ["*"]
    flaws = {
        f"is signed by {authority}, which is no authority for this host": authority not in known.authorities,
        "is not a host certificate": certificate.type is not serialization.SSHCertificateType.HOST,
        "is not valid yet": time.time() < certificate.valid_after,
        "has expired": time.time() >= certificate.valid_before,
        f"does not name {hostname}": not any(fnmatchcase(hostname, name) for name in names),
        "has critical options": bool(certificate.critical_options),
    }
    return next((flaw for flaw, present in flaws.items() if present), None)
