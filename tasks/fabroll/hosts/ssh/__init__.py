"""Shells over SSH, made the way that the operator's own `ssh` and Fabric settings say."""

from fabroll.hosts.ssh.shell import Connector as Connector
