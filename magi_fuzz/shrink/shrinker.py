"""Tries what the reductions propose, and keeps what is simpler and fails in the same way."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.data import Program
from magi_fuzz.program.form import check_form
from magi_fuzz.shrink import arguments, blocks, inputs, steps
from magi_fuzz.shrink.calls import Reduction, across_calls, drop_calls
from magi_fuzz.shrink.order import complexity
from magi_fuzz.trial.identity import has_same_origin, is_same_failure
from magi_fuzz.trial.verdict import Case, Failure, Phase, Suspect

# These are enough to recognise a fault that has been seen before.
STRUCTURE: tuple[Reduction, ...] = (
    drop_calls,
    blocks.inline_blocks,
    across_calls(steps.freeze_sizes),
    steps.drop_outputs,
    steps.return_earlier,
    steps.drop_steps,
    across_calls(steps.freeze_steps),
    across_calls(steps.freeze_writes),
    steps.bypass_steps,
    steps.write_to_result,
    arguments.drop_arguments,
    blocks.simplify_blocks,
)
EVERYTHING: tuple[Reduction, ...] = (
    *STRUCTURE,
    across_calls(inputs.plain_layouts),
    across_calls(inputs.trim_storages),
    across_calls(inputs.fill_empty),
    across_calls(inputs.lower_ranks),
    across_calls(inputs.shorten_sizes),
    across_calls(inputs.simpler_dtypes),
    arguments.simplify_ops,
    arguments.simplify_arguments,
    across_calls(inputs.simpler_values),
)
# One wrong value shows as several kinds of failure, depending on what uses it. These lead back to the first.
_CAUSED_BY = {
    "value": ("dtype", "shape", "mutation"),
    "mutation": ("dtype", "shape", "value"),
    "gradient": ("dtype", "shape", "value"),
    "stride": ("shape",),
    "alias": ("dtype", "shape", "stride", "value"),
    "signed-zero": ("dtype", "shape", "value", "mutation", "gradient"),
    "stale-meta": ("dtype", "shape", "type"),
    "crash": ("dtype", "shape", "type", "value", "stride", "gradient"),
}
# These leave the rewritten ops as they are, so what they bring to light comes from the same rewrite.
_EXPOSING: tuple[Reduction, ...] = (
    steps.return_earlier,
    steps.drop_outputs,
    steps.return_another,
    across_calls(steps.freeze_steps),
    steps.write_to_result,
    across_calls(inputs.other_values),
)


def _is_valid(program: Program) -> bool:
    try:
        check_form(program)
        check_defined(program)
    except Exception:
        return False
    return True


class Shrinker:
    """`judge` gives a case's failure, if any. `deadline` is on the `time.monotonic` clock."""

    def __init__(self, suspect: Suspect, judge: Callable[[Case], Failure | None], deadline: float) -> None:
        self.best, self._judge, self._deadline = suspect, judge, deadline
        self._verdicts: dict[str, Failure | None] = {}

    def shrink(self, reductions: Sequence[Reduction]) -> Suspect:
        while True:
            start = self.best
            for reduction in reductions:
                while self._take_first(reduction, self._is_simpler, is_same_failure):
                    pass
            if self.best is start and not self._find_cause():
                return self.best

    def _find_cause(self) -> bool:
        """In a minimal program, an earlier value that is wrong is the cause of the later symptom."""
        failure = self.best.failure
        if failure.phase is not Phase.REWRITTEN or failure.fatal:
            return False

        def is_cause(candidate: Failure, symptom: Failure) -> bool:
            return candidate.kind in _CAUSED_BY.get(symptom.kind, ()) and has_same_origin(candidate, symptom)

        # These two lead to each other, so they must also make progress.
        allowed = self._is_simpler if failure.kind in ("value", "mutation") else lambda program: True
        return any(self._take_first(reduction, allowed, is_cause) for reduction in _EXPOSING)

    def _is_simpler(self, program: Program) -> bool:
        return complexity(program) < self._complexity

    def _take_first(
        self, reduction: Reduction, allowed: Callable[[Program], bool], keeps: Callable[[Failure, Failure], bool]
    ) -> bool:
        self._complexity = complexity(self.best.case.program)
        for program in reduction(self.best.case.program):
            if time.monotonic() > self._deadline:
                break
            if not program.steps or not allowed(program):
                continue
            case, key = replace(self.best.case, program=program), repr(program)
            if key not in self._verdicts:
                self._verdicts[key] = self._judge(case) if _is_valid(program) else None
            if (failure := self._verdicts[key]) and keeps(failure, self.best.failure):
                self.best = Suspect(case, failure)
                return True
        return False
