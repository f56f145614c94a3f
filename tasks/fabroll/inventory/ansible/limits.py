"""Bounds far above any real inventory, so that a runaway one is refused before it exhausts the machine."""

FILE_BYTES = 16 * 2**20
LINE_LENGTH = 128 * 2**10
HOSTS = 100_000
MEMBERSHIPS = 2_000_000  # Of a host or a group in a group, inherited ones included.
ALIASED_VALUES = 1_000_000
DEPTH = 100
SCRIPT_SECONDS = 120
