"""`with fabroll.out_of_service(c):`, for the caller's own work on one host."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fabroll.cli.definition import LOOKING, READINESS, Definition, Target
from fabroll.cli.rolling import AROUND_A_HOST, for_one_host
from fabroll.model.errors import Failed, Stopped, UsageError
from fabroll.roll.progress import RollResult
from fabroll.roll.request import OUT_OF_SERVICE
from fabroll.roll.rolling import one_host_out

_SETTINGS = (*LOOKING, *READINESS, *AROUND_A_HOST, "units", "allow", "dry_run")
_DEFINITION = Definition(OUT_OF_SERVICE, one_host_out, lambda terminal, result: None, _SETTINGS)


@contextmanager
def out_of_service(target: Target = None, /, **options: Any) -> Iterator[None]:
    """Lock, gate, hand over and drain one host; run the block; then wait until it is ready, and restore it.

    If the block raises, so does this, and the host stays out of service until the run is resumed.
    """
    if options.get("dry_run"):
        raise UsageError("out_of_service cannot skip its block, so it has no dry_run; use validate instead")
    raised: Exception | None = None
    try:
        with _DEFINITION.prepare_from_python(target, options) as request:
            request = for_one_host(request, "system").with_flags(only_if_needed=False)
            with one_host_out(request):
                try:
                    yield
                except Exception as error:
                    raised = error
                    raise Failed(f"its out_of_service block raised {type(error).__name__}") from error
    except Stopped as stopped:
        if raised is None or not isinstance(stopped.result, RollResult):
            raise
        note = f"{stopped}, so it stays out of service. To put it back: {stopped.result.resume_command}"
        raised.__dict__.setdefault("__notes__", []).append(note)  # As add_note does, from Python 3.11.
    if raised:
        raise raised
