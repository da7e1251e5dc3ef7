"""Which pass of a pipeline is at fault."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from magi_fuzz.trial.verdict import Case, Failure, Suspect


def narrowed(suspect: Suspect, judge: Callable[[Case], Failure | None]) -> Suspect:
    """Cuts the pipeline after the first pass that leaves the graph wrong, then drops the passes that it can spare.

    A pass that is wrong by itself thereby gives the finding that it would give alone.
    """

    def attempt(passes: tuple[str, ...]) -> Suspect | None:
        case = replace(suspect.case, target=replace(suspect.case.target, passes=passes))
        failure = judge(case)
        is_milder = failure is not None and failure.is_excused and not suspect.failure.is_excused
        return Suspect(case, failure) if failure and failure.blame == "pass" and not is_milder else None

    passes = suspect.case.target.passes
    if suspect.failure.blame != "pass":
        return suspect
    suspect = next(filter(None, (attempt(passes[:count]) for count in range(1, len(passes)))), suspect)
    for index in reversed(range(len(suspect.case.target.passes) - 1)):
        passes = suspect.case.target.passes
        suspect = attempt(passes[:index] + passes[index + 1 :]) or suspect
    return suspect
