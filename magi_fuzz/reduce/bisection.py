"""Finds where in torch.compile a fault lies, by leaving out its layers and then its parts."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from magi_fuzz.backends import parts
from magi_fuzz.backends.backend import AOT_AUTOGRAD, DYNAMO, INDUCTOR, Backend, Part, PartKind
from magi_fuzz.backends.registry import DYNAMO_ALONE, backend_named
from magi_fuzz.trial.verdict import Case, Origin, Outcome, Suspect, Verdict

# Leaving one of these to eager hides all sorts of faults, since it changes what is fused and what is copied.
_EVERYDAY = frozenset(
    """add sub mul neg clone copy copy_ full _to_copy convert_element_type view reshape permute transpose t expand
    slice select squeeze unsqueeze as_strided""".split()  # noqa: SIM905
)


Probe = Callable[[Case, Part | None], Verdict]


def is_cured(probe: Probe, case: Case, part: Part) -> bool:
    return (verdict := probe(case, part)).outcome is Outcome.PASSED or verdict.both_raise


def _of_kind(ran: Sequence[Part], *kinds: PartKind) -> list[Part]:
    return [part for kind in kinds for part in ran if part.kind is kind and part.name not in _EVERYDAY]


def _suspected(case: Case, backend: Backend, ran: Sequence[Part]) -> Iterator[list[Part]]:
    """Groups of parts. One is named if it alone in its group is needed for the fault."""
    # The last rewrite that is needed is the faulty one. Earlier ones only prepare the graph for it.
    yield from ([part] for part in _of_kind(ran[::-1], PartKind.PATTERN, PartKind.PASS))
    if case.is_called_again and backend.is_stock_inductor:
        yield [parts.CACHE]
    yield _of_kind(ran, PartKind.DECOMPOSITION)
    yield _of_kind(ran, PartKind.LOWERING)
    switches = parts.BEFORE_INDUCTOR | (parts.IN_INDUCTOR if backend.layer == INDUCTOR else {})
    yield from ([part] for part in switches)


def find_origin(probe: Probe, suspect: Suspect, deadline: float) -> Origin:
    """For a case that has no pass, and is on the cheapest backend that fails."""
    case, backend = suspect.case, backend_named(suspect.case.backend)
    if not backend.layer or suspect.failure.fatal:
        return Origin(backend.layer)
    if backend.layer == AOT_AUTOGRAD and probe(replace(case, backend=DYNAMO_ALONE), None).failure:
        return Origin(DYNAMO)
    for group in _suspected(case, backend, probe(case, None).parts) if time.monotonic() < deadline else ():
        if time.monotonic() > deadline:
            break
        if len(needed := [part for part in group if is_cured(probe, case, part)]) == 1:
            return Origin(backend.layer, needed[0])
    return Origin(backend.layer)
