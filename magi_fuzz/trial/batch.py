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
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Verdict


@dataclass(frozen=True)
class BatchCompiler:
    judge: Judge
    # C++ kernels are not built and do nothing, so only what is not a number is judged.
    hollow: bool = False

    def probe(self, case: Case, off: str = "") -> Verdict:
        """One case, perhaps with a part of the compiler turned off."""
        if isinstance(case.program, Launch):
            return self.judge.real(case)
        numeric = frozenset(kind.name for kind in KINDS.values() if kind.is_numeric)
        judge = replace(self.judge, ignored=numeric) if self.hollow else self.judge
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
