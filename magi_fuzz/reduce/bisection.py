"""Finds where in torch.compile a fault lies, by leaving out its layers and then its parts."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from magi_fuzz.backends import parts
from magi_fuzz.trial.batch import BatchCompiler
from magi_fuzz.trial.verdict import Case, Origin, Outcome, Suspect

_DYNAMO_ALONE = "torch._dynamo.backends.debugging:eager"
_LAYERS = {"aot-eager": "AOTAutograd", "inductor": "Inductor", "emulated-gpu": "Inductor"}
# Leaving one of these to eager hides all sorts of faults, since it changes what is fused and what is copied.
_EVERYDAY = frozenset(
    """add sub mul neg clone copy copy_ full _to_copy convert_element_type view reshape permute transpose t expand
    slice select squeeze unsqueeze as_strided""".split()  # noqa: SIM905
)


def is_cured(lane: BatchCompiler, case: Case, part: str) -> bool:
    return lane.probe(case, off=part).outcome is Outcome.PASSED


def _of_sort(ran: Sequence[str], *sorts: str) -> list[str]:
    return [part for sort in sorts for part in ran if part.startswith(sort) and part.split()[-1] not in _EVERYDAY]


def _suspected(case: Case, ran: Sequence[str]) -> Iterator[list[str]]:
    """Groups of parts. One is named if it alone in its group is needed for the fault."""
    # The last rewrite that is needed is the faulty one. Earlier ones only prepare the graph for it.
    yield from ([part] for part in _of_sort(ran[::-1], parts.PATTERN, parts.PASS))
    yield [parts.CACHE] * (case.is_called_again and case.backend == "inductor")
    yield _of_sort(ran, parts.DECOMPOSITION)
    yield _of_sort(ran, parts.LOWERING)
    switches = parts.BEFORE_INDUCTOR | ({} if case.backend == "aot-eager" else parts.IN_INDUCTOR)
    yield from ([part] for part in switches)


def find_origin(lane: BatchCompiler, suspect: Suspect, deadline: float) -> Origin:
    """For a case that has no pass, and is on the cheapest backend that fails."""
    case, layer = suspect.case, _LAYERS.get(suspect.case.backend, "")
    if not layer or suspect.failure.fatal:
        return Origin(layer)
    if case.backend == "aot-eager" and lane.probe(replace(case, backend=_DYNAMO_ALONE)).failure:
        return Origin("Dynamo")
    for group in _suspected(case, lane.probe(case).parts) if time.monotonic() < deadline else ():
        if time.monotonic() > deadline:
            break
        if len(needed := [part for part in group if is_cured(lane, case, part)]) == 1:
            return Origin(layer, needed[0])
    return Origin(layer)
