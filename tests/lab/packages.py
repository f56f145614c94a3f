"""Scripts that build small packages on a lab host, which has no route to any repository."""

import shlex

SHELF = "/srv/packages"


def deb(name, version, *, files=(), postinst="", architecture="all", fields=""):
    """It builds SHELF/NAME_VERSION_ARCHITECTURE.deb. `files` maps each path to its text."""
    control = (
        f"Package: {name}\nVersion: {version}\nArchitecture: {architecture}\n"
        f"Maintainer: Lab <lab@example.com>\nDescription: for a test\n{fields}"
    )
    contents = {"/DEBIAN/control": control, "/DEBIAN/postinst": f"#!/bin/sh\n{postinst}\n", **dict(files)}
    writes = "".join(
        f"printf %s {shlex.quote(text)} | install -D /dev/stdin $tree{path}\n"
        for path, text in contents.items()
    )
    return (
        f"set -e; mkdir -p {SHELF}; tree=$(mktemp -d); chmod 755 $tree\n{writes}"
        f"find $tree -exec touch -d 2020-01-01 {{}} +\n"  # Older than the boot, as real ones are.
        f"dpkg-deb -Zgzip --build $tree {SHELF} >/dev/null\n"
    )


def kernel(release, build=1):
    files = {
        f"/boot/vmlinuz-{release}": f"#{build} SMP Debian\n",
        f"/boot/initrd.img-{release}": "initramfs\n",
        f"/usr/lib/modules/{release}/kernel/lab.ko": "module\n",
    }
    return deb(f"linux-image-{release}", build, files=files)


def rpm(name, version, *, folder=SHELF, architecture="noarch", fields=""):
    """It builds FOLDER/ARCHITECTURE/NAME-VERSION-1.ARCHITECTURE.rpm."""
    spec = f"Name: {name}\nVersion: {version}\nRelease: 1\nSummary: s\nLicense: MIT\n{fields}"
    spec += "%description\n%files\n"
    return (
        f"set -e; printf %s {shlex.quote(spec)} >/tmp/spec\n"
        f"rpmbuild --quiet -bb --target {architecture} --define '_rpmdir {folder}' /tmp/spec\n"
    )


def zypper_repository():
    """Two patches; zypper takes `stack` for its own. The one named in /srv/reboots asks for a reboot."""
    update = """\
<update from="lab" status="stable" type="security" version="1"><id>{name}-fix</id><title>t</title>
<issued date="1700000000"/><description>d</description><pkglist><collection>
<package name="{name}" epoch="0" version="2" release="1" arch="noarch"><filename>{name}.rpm</filename>{flags}
$(grep -qx {name} /srv/reboots && echo '<reboot_suggested>True</reboot_suggested>')
</package></collection></pkglist></update>
""".format
    updates = update(name="stack", flags="<restart_suggested>True</restart_suggested>") + update(
        name="app", flags=""
    )
    return (
        "".join(rpm(name, 1) + rpm(name, 2, folder="/srv/repository") for name in ("stack", "app"))
        + f"rpm -U --force --force-debian {SHELF}/noarch/{{stack,app}}-1-1.noarch.rpm\n"
        + f"cat >/tmp/updateinfo.xml <<END\n<updates>{updates}</updates>\nEND\n"
        + "createrepo_c -q /srv/repository; modifyrepo_c /tmp/updateinfo.xml /srv/repository/repodata\n"
        + "zypper -q addrepo --no-gpgcheck dir:/srv/repository lab\n"
    )
