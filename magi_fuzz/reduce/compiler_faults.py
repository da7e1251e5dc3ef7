"""From a program that fails with no pass to a minimal one and its origin, stopping once the cause is a known one."""

from __future__ import annotations

from dataclasses import replace

from magi_fuzz.backends.parts import CACHE, VIEW_REPLAY
from magi_fuzz.domains.tensor_programs.rules import ESSENTIALS, EVERYTHING
from magi_fuzz.domains.tensor_programs.steps import renamed
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.program.data import Program
from magi_fuzz.reduce.bisection import find_origin, is_cured
from magi_fuzz.reduce.identity import is_same_failure, signature
from magi_fuzz.reduce.orders import Reduced, ReduceOrder
from magi_fuzz.reduce.shrinker import OnBest, Shrinker, unheard
from magi_fuzz.trial.batch import BatchCompiler
from magi_fuzz.trial.verdict import Case, Failure, Origin, Suspect

# One start of g++ costs about as much as taking this many small programs to C++.
_AT_ONCE = 5


def _located(suspect: Suspect, origin: Origin) -> Suspect:
    return replace(suspect, failure=replace(suspect.failure, origin=origin))


def _is_known(suspect: Suspect, order: ReduceOrder) -> bool:
    return any(map(signature(suspect).matches, order.known))


def _recognised(order: ReduceOrder, lane: BatchCompiler) -> Suspect | None:
    """With no shrinking: a crash by where it is raised, and any other fault by turning off a faulty part."""
    suspect = order.suspect
    if (suspect.failure.difference.cause or suspect.failure.is_excused) and _is_known(suspect, order):
        return suspect
    if suspect.failure.fatal or not order.known:
        return None
    for part in (*lane.probe(suspect.case).parts, VIEW_REPLAY, *[CACHE] * suspect.case.is_called_again):
        guess = _located(suspect, Origin(part=part))
        if _is_known(guess, order) and is_cured(lane, suspect.case, part):
            return guess
    return None


def _shrunk(order: ReduceOrder, lane: BatchCompiler, on_best: OnBest) -> Suspect:
    def failures(cases: list[Case]) -> list[Failure | None]:
        allowed = [case for case in cases if repr(case.program) not in order.avoid]
        verdicts = iter(lane.screen(allowed) if allowed else ())
        return [next(verdicts).failure if repr(case.program) not in order.avoid else None for case in cases]

    suspect, origin = order.suspect, Origin()
    shrinker = Shrinker(suspect, lambda case: failures([case])[0], order.deadline, on_best)
    if lane.batches(suspect.case) and not suspect.failure.fatal:
        shrinker.in_batches(failures, _AT_ONCE)
    for reductions in (ESSENTIALS, EVERYTHING):
        suspect = shrinker.shrink(reductions)
        if not origin.part and _is_known(suspect, order):
            break
        if not (origin.part and is_cured(lane, suspect.case, origin.part)):
            origin = find_origin(lane, suspect, order.deadline)
        if _is_known(suspect := _located(suspect, origin), order):
            break
    return suspect


def _cheapest_for(lane: BatchCompiler, suspect: Suspect) -> BatchCompiler:
    """A hollow lane, if the failure shows there too."""
    case, failure, program = suspect.case, suspect.failure, suspect.case.program
    # A loop's test would read what no kernel has written.
    is_flat = isinstance(program, Program) and not any(step.blocks for step in program.steps)
    if failure.fatal or KINDS[failure.kind].is_numeric or not (is_flat and lane.batches(case)):
        return lane
    found = (hollow := replace(lane, hollow=True)).probe(case).failure
    return hollow if found and is_same_failure(found, failure) else lane


def reduce_in_compiler(order: ReduceOrder, lane: BatchCompiler, on_best: OnBest = unheard) -> Reduced:
    cheapest = _cheapest_for(lane, order.suspect)
    if not isinstance(order.suspect.case.program, Program):
        small = _located(order.suspect, find_origin(lane, order.suspect, order.deadline))
    elif known := _recognised(order, cheapest):
        small = known
    else:
        small = _shrunk(order, cheapest, on_best)
        if cheapest is not lane and not _is_known(small, order):
            failure = lane.probe(small.case).failure
            small = small if failure and is_same_failure(failure, small.failure) else _shrunk(order, lane, on_best)
    if isinstance(small.case.program, Program):
        small = replace(small, case=replace(small.case, program=renamed(small.case.program)))
    # A crash is also known by where it is raised, whatever its part.
    as_met = [order.suspect] * bool(small.failure.difference.cause)
    return Reduced(small, tuple(map(signature, [small, *as_met])))
