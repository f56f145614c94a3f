"""Checks that are made together often ask a host the same thing. They share one answer."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_answers: ContextVar[dict[Hashable, Future[Any]]] = ContextVar("answers")


@contextmanager
def one_look() -> Iterator[None]:
    """Nothing may be changed or waited for inside. One look within another is part of it."""
    token = _answers.set(_answers.get({}))
    try:
        yield
    finally:
        _answers.reset(token)


def once_per_look(question: Callable[P, R]) -> Callable[P, R]:
    """Outside `one_look`, the question is asked every time. Its arguments must be hashable."""

    @wraps(question)
    def ask(*arguments: P.args, **options: P.kwargs) -> R:
        ours: Future[R] = Future()
        answer = _answers.get({}).setdefault((question, arguments, *options.items()), ours)
        if answer is ours:
            try:
                ours.set_result(question(*arguments, **options))
            except BaseException as error:
                ours.set_exception(error)
                raise
        result: R = answer.result()
        return result

    return ask
