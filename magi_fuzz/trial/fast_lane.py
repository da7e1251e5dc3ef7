"""Judges programs that have no pass, noting the parts of the compiler that ran and building their C++ together.

A failure here is only a suspicion, until stock torch.compile repeats it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from magi_fuzz.backends.cpp_batches import BATCH
from magi_fuzz.backends.parts import watched
from magi_fuzz.backends.shortcuts import shortcuts
from magi_fuzz.kir.nodes import Launch
from magi_fuzz.program.data import Program
from magi_fuzz.trial.identity import is_same_failure
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Suspect, Verdict

_OF_NUMBERS = frozenset({"value", "mutation", "gradient", "signed-zero"})


@dataclass(frozen=True)
class FastLane:
    judge: Judge
    # C++ kernels are not built and do nothing, so only what is not a number is judged.
    hollow: bool = False

    def probe(self, case: Case, off: str = "") -> Verdict:
        """One case, perhaps with a part of the compiler turned off."""
        if isinstance(case.program, Launch):
            return self.judge.real(case)
        judge = replace(self.judge, ignored=_OF_NUMBERS) if self.hollow else self.judge
        with shortcuts(), BATCH.installed(self.hollow), watched(off) as ran:
            return replace(judge.real(case), parts=tuple(dict.fromkeys(ran)))

    def screen(self, cases: Sequence[Case]) -> list[Verdict]:
        if len(cases) == 1 or not self.batches(cases[0]):
            return [self.probe(case) for case in cases]
        torch._dynamo.reset()
        begun = []
        with shortcuts(), BATCH.installed():
            for case in cases:
                with watched() as ran:
                    begun.append((self.judge.begin(case), tuple(dict.fromkeys(ran))))
            verdicts = [replace(finish(), parts=parts) for finish, parts in begun]
        # Compiling ahead lets a later call's graph serve an earlier call.
        return [
            self.probe(case) if verdict.failure and case.is_called_again else verdict
            for case, verdict in zip(cases, verdicts, strict=True)
        ]

    def batches(self, case: Case) -> bool:
        return (case.backend, case.device) == ("inductor", "cpu") and not self.hollow

    def cheapest_for(self, suspect: Suspect) -> FastLane:
        """A hollow lane, if the failure shows there too."""
        case, failure, program = suspect.case, suspect.failure, suspect.case.program
        # A loop's test would read what no kernel has written.
        is_flat = isinstance(program, Program) and not any(step.blocks for step in program.steps)
        if failure.fatal or failure.kind in _OF_NUMBERS or not (is_flat and self.batches(case)):
            return self
        found = (hollow := replace(self, hollow=True)).probe(case).failure
        return hollow if found and is_same_failure(found, failure) else self
