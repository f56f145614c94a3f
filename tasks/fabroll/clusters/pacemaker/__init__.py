"""Pacemaker and Corosync."""
