"""The programs that shrinking and explaining may move to: those that are no further outside the contract."""

from __future__ import annotations

from typing import Any

from magi_fuzz.targets.loading import load_pass, references_of
from magi_fuzz.targets.op_contracts import OpContracts
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case


class Bounds:
    def __init__(self, case: Case, judge: Judge) -> None:
        self._case, self._dtypes = case, (contract := judge.contract(case)).dtypes
        self._assumed = contract.assumed - judge.broken(case)
        # A custom op keeps the sort of arguments that it had, since no others are known to suit its kernel.
        references = [op for spec in case.target.passes for op in references_of(load_pass(spec, judge.root).target)]
        self._contracts = OpContracts(references, [case.program] if case.domain.has_custom_ops(case.program) else [])

    def allow(self, program: Any) -> bool:
        """For a valid program."""
        case = self._case
        if not (case.domain.rules.keeps_to(program, self._dtypes, case.program) and self._contracts.allow(program)):
            return False
        return not (self._assumed and case.domain.rules.breaks(program, case.scope.example_ranks, self._assumed))
