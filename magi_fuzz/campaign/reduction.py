"""From a failing case to a minimal one that the real pipeline confirms, spending little on a known fault."""

from __future__ import annotations

import time
from dataclasses import replace

from magi_fuzz.campaign.messages import Reduced, ReduceOrder
from magi_fuzz.program.checked import keeps_to
from magi_fuzz.program.data import Program, ProgramFile
from magi_fuzz.shrink.rules import ESSENTIALS, EVERYTHING, rules_for
from magi_fuzz.shrink.shrinker import Shrinker
from magi_fuzz.trial.bisection import find_origin, is_cured
from magi_fuzz.trial.fast_lane import probe
from magi_fuzz.trial.identity import signature
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Failure, Origin, Suspect


def _located(suspect: Suspect, origin: Origin) -> Suspect:
    return replace(suspect, failure=replace(suspect.failure, origin=origin))


def _reduce_in_compiler(order: ReduceOrder, judge: Judge) -> Reduced:
    """For a program that fails with no pass."""
    suspect = order.suspect

    def is_known(each: Suspect) -> bool:
        return any(map(signature(each).matches, order.known))

    def failure_of(case: Case) -> Failure | None:
        return None if repr(case.program) in order.avoid else probe(judge, case).failure

    # The cheapest test of a known cause is to turn its part off.
    for part in () if suspect.failure.fatal or suspect.failure.difference.cause else probe(judge, suspect.case).parts:
        if is_known(guess := _located(suspect, Origin(part=part))) and is_cured(judge, suspect.case, part):
            return Reduced(guess, (signature(guess),))
    shrinker, origin = Shrinker(suspect, failure_of, order.deadline), Origin()
    for reductions in (ESSENTIALS, EVERYTHING):
        if suspect.failure.difference.cause and is_known(suspect):
            break
        suspect = shrinker.shrink(reductions)
        if time.monotonic() < order.deadline and not (origin.part and is_cured(judge, suspect.case, origin.part)):
            origin = find_origin(judge, suspect) if reductions is EVERYTHING or not is_known(suspect) else Origin()
        if is_known(suspect := _located(suspect, origin)):
            break
    program = rules_for(suspect.case.program).renamed(suspect.case.program)
    return Reduced(replace(suspect, case=replace(suspect.case, program=program)), (signature(suspect),))


def reduce(order: ReduceOrder, judge: Judge) -> Reduced:
    original, origin = order.suspect, order.suspect.case.program
    if isinstance(origin, ProgramFile):
        original = original if original.case.target.passes else _located(original, find_origin(judge, original))
        return Reduced(original, (signature(original),))
    if isinstance(origin, Program) and not original.case.target.passes:
        return _reduce_in_compiler(order, judge)
    rules, unstable = rules_for(origin), original.failure.kind == "unstable"
    dtypes = judge.terms(original.case).dtypes

    def is_allowed(case: Case) -> bool:
        if (
            isinstance(case.program, Program)
            and isinstance(origin, Program)
            and not keeps_to(case.program, dtypes, origin)
        ):
            return False
        return not order.avoid or repr(case.program) not in order.avoid

    def captured(case: Case) -> Failure | None:
        return judge.real(case, unstable).failure if is_allowed(case) else None

    def cheapest(case: Case) -> Failure | None:
        verdict = judge.direct(case, unstable) if case.backend == "eager" and is_allowed(case) else None
        return captured(case) if verdict is None else verdict.failure

    def confirmed(case: Case) -> Suspect | None:
        case = replace(case, program=rules.renamed(case.program))
        failure = captured(case)
        return Suspect(case, failure) if failure else None

    shrinker = Shrinker(original, cheapest, order.deadline)
    for reductions in (rules.structure, rules.everything):
        small = shrinker.shrink(reductions)
        if any(map(signature(small).matches, order.known)):
            return Reduced(small, (signature(small),))
    # Running a fatal case again would end this worker too, and a hang is only proven by the full timeout.
    if small.failure.fatal or small.failure.kind == "hang" or small.case.backend != "eager":
        return Reduced(
            replace(small, case=replace(small.case, program=rules.renamed(small.case.program))), (signature(small),)
        )
    if real := confirmed(small.case):
        return Reduced(real, (signature(real), signature(small)))
    # The directly built graph misled, at least once it was small: go back, and shrink on the real one.
    if small is not original and time.monotonic() < order.deadline and (real := confirmed(original.case)):
        small = Shrinker(real, captured, order.deadline).shrink(rules.everything)
        if real := confirmed(small.case):
            return Reduced(real, (signature(real),))
    return Reduced(None, (signature(small),))
