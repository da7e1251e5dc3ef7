"""From a whole model straight to the region that a pass gets wrong. The rounding oracle is dear on all of a model."""

from __future__ import annotations

from dataclasses import replace

from magi_fuzz.domains.tensor_programs.cutting import is_large, to_windows
from magi_fuzz.oracles.kinds import KINDS, family
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Failure, stopped_midway


def _failure(case: Case, judge: Judge) -> Failure | None:
    return (judge.direct(case, trace=False) or judge.real(case, check_stability=False)).failure


def failing_region(case: Case, judge: Judge) -> Case | None:
    """If the pass plainly changes what a large program computes: a part of it on which the oracles find that fault."""
    if not is_large(case.program):
        return None
    forward = replace(case, program=case.program.without_gradients())
    return _region(forward, judge) or (_region(case, judge) if case.program.has_gradients else None)


def _region(case: Case, judge: Judge) -> Case | None:
    whole = _failure(case, replace(judge, is_rough=True))
    if whole is None or whole.is_excused:
        return None
    for part in to_windows(case.program):
        failure = _failure(region := replace(case, program=part), judge)
        # A part returns values that the whole keeps to itself, so their layouts say nothing about it.
        explains = () if stopped_midway(whole) else set(KINDS[whole.kind].caused_by) - {"stride"}
        if failure and (family(failure.kind) == family(whole.kind) or failure.kind in explains):
            return region
    return None
