"""Surveys in which some hosts did not answer."""

from dataclasses import replace

from fabroll.model.errors import Unreachable


def with_dead(survey, *dead):
    """The survey as it would be had these hosts not answered."""
    troubles = {name: Unreachable(name, "no route to host").finding for name in dead}
    facts = {name: facts for name, facts in survey.facts.items() if name not in dead}
    return replace(survey, facts=facts, troubles=troubles)
