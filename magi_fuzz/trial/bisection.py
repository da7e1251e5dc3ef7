"""Finds where in torch.compile a fault lies, by leaving out its layers and then its parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from magi_fuzz.backends import parts
from magi_fuzz.trial.fast_lane import probe
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Origin, Outcome, Suspect

_DYNAMO_ALONE = "torch._dynamo.backends.debugging:eager"
_LAYERS = {"aot-eager": "AOTAutograd", "inductor": "Inductor", "emulated-gpu": "Inductor"}


def is_cured(judge: Judge, case: Case, part: str) -> bool:
    return probe(judge, case, off=part).outcome is Outcome.PASSED


def _of_sort(ran: Sequence[str], *sorts: str) -> list[str]:
    return [part for sort in sorts for part in ran if part.startswith(f"{sort} ")]


def _part(judge: Judge, case: Case) -> str:
    def curing(candidates: Sequence[str]) -> list[str]:
        return [part for part in candidates if is_cured(judge, case, part)]

    ran = probe(judge, case).parts
    # The last rewrite that is needed is the faulty one. Earlier ones only prepare the graph for it.
    for part in _of_sort(ran[::-1], parts.PATTERN, parts.PASS):
        if is_cured(judge, case, part):
            return part
    # Leaving any op to eager also changes what is fused, so an op is named only if no other would do.
    if len(ops := curing(_of_sort(ran, parts.DECOMPOSITION)) or curing(_of_sort(ran, parts.LOWERING))) == 1:
        return ops[0]
    switches = parts.EARLY_SWITCHES if case.backend == "aot-eager" else parts.SWITCHES
    return next((part for name in switches if is_cured(judge, case, part := f"{parts.SETTING} {name}")), "")


def find_origin(judge: Judge, suspect: Suspect) -> Origin:
    """For a case that has no pass, and is on the cheapest backend that fails."""
    case, failure = suspect.case, suspect.failure
    if case.backend not in _LAYERS:
        return Origin()
    if failure.fatal:
        return Origin(_LAYERS[case.backend])
    if case.backend == "aot-eager" and judge.real(replace(case, backend=_DYNAMO_ALONE)).failure:
        return Origin("Dynamo")
    return Origin(_LAYERS[case.backend], _part(judge, case))
