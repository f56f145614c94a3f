"""The tasks, for `invoke` in a checkout. The package itself is `fabroll`, in this folder."""

from fabroll import ns

__all__ = ["ns"]
