"""Reads Ansible's inventory formats into groups, hosts and variables. It knows none of fabroll's settings."""
