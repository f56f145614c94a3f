"""A host's disk: a writable layer over the image, which keeps its contents across reboots."""

import uuid

from . import credentials
from .addresses import full_name
from .machine import PROGRAMS, STATE, execute, mounts, write

_STRIP_IMAGE = """
cd /etc/systemd/system
find multi-user.target.wants -type l ! -name ssh.service -delete
rm -rf timers.target.wants etcd2.service /etc/corosync/corosync.conf /etc/ssh/ssh_host_*
ln -s /dev/null console-getty.service
"""
_ADD_USERS = """
for user in deploy guarded; do
    useradd --create-home --shell /bin/bash $user
    cp -r /root/.ssh /home/$user/
    chown -R $user: /home/$user/.ssh
done
usermod --password "$1" guarded
"""
_SUDOERS = """\
deploy ALL=(ALL) NOPASSWD: ALL
Defaults:guarded requiretty
guarded ALL=(ALL) ALL
"""


class Disk:
    def __init__(self, name, image):
        self.name = name
        self.root = STATE / name / "root"
        upper, work = self.root.with_name("upper"), self.root.with_name("work")
        for folder in (self.root, upper, work):
            folder.mkdir(parents=True)
        # "volatile" skips fsync, which a disk that is about to be deleted has no use for.
        options = f"lowerdir={image},upperdir={upper},workdir={work},volatile"
        execute("mount", "--types", "overlay", "--options", options, "overlay", self.root)

    def install_system(self, etc_hosts):
        """Make the image a host of its own, which starts nothing but sshd."""
        self.shell(_STRIP_IMAGE)
        self.write("/etc/hostname", full_name(self.name) + "\n")
        self.write("/etc/machine-id", uuid.uuid4().hex + "\n")
        self.write("/etc/hosts", etc_hosts)
        self.path("/etc/resolv.conf").unlink(missing_ok=True)
        self.write("/etc/resolv.conf", "")
        self.write("/root/.ssh/authorized_keys", credentials.public_half(credentials.OPERATOR_KEY) + "\n")
        self.write("/etc/sudoers.d/lab", _SUDOERS, 0o440)
        self.shell(_ADD_USERS, execute("openssl", "passwd", "-6", credentials.SUDO_PASSWORD).strip())

    def path(self, path):
        return self.root / str(path).lstrip("/")

    def write(self, path, text, mode=0o644):
        write(self.path(path), text, mode)

    def install_program(self, source, path):
        self.write(path, (PROGRAMS / source).read_text(), 0o755)

    def add_service(self, name, command):
        unit = f"[Service]\nExecStart={command}\n[Install]\nWantedBy=multi-user.target\n"
        self.write(f"/etc/systemd/system/{name}.service", unit)

    def enable(self, *services):
        wanted = self.path("/etc/systemd/system/multi-user.target.wants")
        for unit in (f"{service}.service" for service in services):
            is_ours = self.path(f"/etc/systemd/system/{unit}").exists()
            (wanted / unit).symlink_to(f"/{'etc' if is_ours else 'lib'}/systemd/system/{unit}")

    def shell(self, script, *arguments):
        """Run a script with the disk as its root, to edit files before the host boots."""
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        return execute("chroot", self.root, "sh", "-ec", script, "sh", *arguments, env=env)


def delete_all():
    for path, _ in reversed(mounts()):
        if path.is_relative_to(STATE):
            execute("umount", "--lazy", path)
    execute("rm", "-rf", "--one-file-system", STATE)
