"""Restart or reboot the hosts of a highly available cluster, one at a time."""
