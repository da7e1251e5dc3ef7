"""From a failing case to a minimal one that the real pipeline confirms, spending little on a known fault."""

from __future__ import annotations

import time
from dataclasses import replace

from magi_fuzz.domains.tensor_programs.rules import rules_for
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.program.checked import keeps_to
from magi_fuzz.program.data import Program, ProgramFile
from magi_fuzz.reduce.compiler_faults import reduce_in_compiler
from magi_fuzz.reduce.identity import signature
from magi_fuzz.reduce.orders import Reduced, ReduceOrder
from magi_fuzz.reduce.shrinker import OnBest, Shrinker, unheard
from magi_fuzz.trial.batch import BatchCompiler
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Failure, Suspect


def reduce(order: ReduceOrder, judge: Judge, on_best: OnBest = unheard) -> Reduced:
    original, origin = order.suspect, order.suspect.case.program
    if not original.case.target.passes and not isinstance(origin, Launch):
        return reduce_in_compiler(order, BatchCompiler(judge), on_best)
    if isinstance(origin, ProgramFile):
        return Reduced(original, (signature(original),))
    rules, unstable = rules_for(origin), original.failure.kind == "unstable"
    dtypes = judge.contract(original.case).dtypes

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

    shrinker = Shrinker(original, cheapest, order.deadline, on_best)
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
        small = Shrinker(real, captured, order.deadline, on_best).shrink(rules.everything)
        if real := confirmed(small.case):
            return Reduced(real, (signature(real),))
    return Reduced(None, (signature(small),))
