"""The one JSON document of `--json`."""

import json
from typing import TextIO

import msgspec

from fabroll.output.outlet import Outlet


def write_json(data: object, stream: TextIO) -> None:
    """Dataclasses may appear anywhere in `data`. The text is pure ASCII, and so safe on a terminal."""
    Outlet(stream).write(json.dumps(data, indent=2, default=msgspec.to_builtins) + "\n")
