"""The tasks, for `fab` in a checkout."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "tasks"))  # So that it works without being installed.

from fabroll import ns

__all__ = ["ns"]
