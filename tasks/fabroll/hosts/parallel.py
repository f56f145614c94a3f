"""Asking many hosts side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

WIDTH = 16


def each(function: Callable[[T], R], items: Iterable[T], width: int = WIDTH) -> list[R]:
    """The results in order. All calls end before the first error among them is raised."""
    items = list(items)
    if len(items) <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(min(width, len(items)))
    try:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # A second Ctrl-C does not wait for the workers.
    return [future.result() for future in futures]


def side_by_side(*calls: Callable[[], R]) -> list[R]:
    return each(lambda call: call(), calls)


def gather(*checks: Callable[[], Iterable[R]]) -> list[R]:
    """Everything that the checks find, made side by side."""
    return [found for findings in each(lambda check: list(check()), checks) for found in findings]
