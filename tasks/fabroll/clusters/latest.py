"""Answers that are up to date together."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from fabroll.extension import Finding, Refused, gather_fresh

R = TypeVar("R")


def gather_latest(*questions: Callable[[], Iterable[R]]) -> list[R]:
    """As `gather_fresh`, for answers of any kind. It does not stop at an error, since that may be allowed."""
    answers = {}

    def ask(question: Callable[[], Iterable[R]]) -> list[Finding]:
        answers[question] = list(question())
        return []

    if stalling := gather_fresh(*(partial(ask, question) for question in questions)):
        raise Refused.over(stalling)
    return [answer for question in questions for answer in answers[question]]
