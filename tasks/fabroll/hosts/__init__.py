"""Reaching hosts and asking them things. Nothing outside this package knows Paramiko."""
