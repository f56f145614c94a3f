"""The Debian root file systems that lab hosts boot from, built once and cached."""

import hashlib

from .machine import CACHE, announce, exclusive, execute

SUITES = ("bookworm", "bullseye", "trixie")
DEFAULT_SUITE = SUITES[0]

_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "openssh-server", "sudo", "iproute2", "procps", "psmisc"),
    *("curl", "python3", "haproxy", "nginx-light", "etcd-server", "etcd-client"),
    *("pacemaker", "pacemaker-cli-utils", "resource-agents", "pcs", "crmsh"),
    *("corosync", "corosync-qdevice", "corosync-qnetd"),
)


def ensure_image(suite, extra_packages=()):
    """Return the image of `suite` with these packages, building it if it is not cached."""
    packages = ",".join(sorted({*_PACKAGES, *extra_packages}))
    image = CACHE / f"image-{suite}-{hashlib.sha256(packages.encode()).hexdigest()[:8]}"
    with exclusive(image.name):
        if not image.exists():
            announce(f"building {image}, which takes a minute or two, once")
            _build(image, suite, packages)
    return image


def _build(image, suite, packages):
    unfinished = image.with_suffix(".part")
    execute("rm", "-rf", "--one-file-system", unfinished)
    # In a mount namespace of its own, a killed build leaves no /proc or /dev mounted in the cache.
    execute(
        *("unshare", "--mount", "mmdebstrap", "--variant=apt", f"--include={packages}"),
        *("--dpkgopt=force-unsafe-io", '--aptopt=Acquire::Retries "3"'),
        *(suite, unfinished, *_debian_mirror()),
        timeout=1800,
    )
    unfinished.rename(image)


def _debian_mirror():
    """The machine's own Debian mirror. Where it has none, mmdebstrap chooses."""
    return execute("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[:1]
