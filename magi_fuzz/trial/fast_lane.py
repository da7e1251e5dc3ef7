"""Judges programs that have no pass, noting the parts of the compiler that ran and building their C++ together.

A failure here is only a suspicion, until stock torch.compile repeats it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from magi_fuzz.backends.cpp_batches import BATCH
from magi_fuzz.backends.parts import watched
from magi_fuzz.backends.shortcuts import shortcuts
from magi_fuzz.kir.nodes import Launch
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Verdict


def probe(judge: Judge, case: Case, off: str = "") -> Verdict:
    """One case, perhaps with a part of the compiler turned off."""
    if isinstance(case.program, Launch):
        return judge.real(case)
    with shortcuts(), BATCH.installed(), watched(off) as ran:
        return replace(judge.real(case), parts=tuple(dict.fromkeys(ran)))


def screen(judge: Judge, cases: Sequence[Case]) -> list[Verdict]:
    if len(cases) == 1:
        return [probe(judge, cases[0])]
    torch._dynamo.reset()
    begun = []
    with shortcuts(), BATCH.installed():
        for case in cases:
            with watched() as ran:
                begun.append((judge.begin(case), tuple(dict.fromkeys(ran))))
        BATCH.build()
        verdicts = [replace(finish(), parts=parts) for finish, parts in begun]
    # Compiling ahead lets a later call's graph serve an earlier call, so each failure is tried again alone.
    return [probe(judge, case) if verdict.failure else verdict for case, verdict in zip(cases, verdicts, strict=True)]
