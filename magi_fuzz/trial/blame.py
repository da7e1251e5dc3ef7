"""Whose fault it is when a rewritten graph is right in eager, and wrong or refused when compiled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch._dynamo.exc import Unsupported

from magi_fuzz.oracles.kinds import family
from magi_fuzz.program.snapshot import Row
from magi_fuzz.stages.stage import Stage
from magi_fuzz.trial.compiled_lane import Refused
from magi_fuzz.trial.context import Failed
from magi_fuzz.trial.rewriting import Rewrite


def _is_torch_own(row: Row) -> bool:
    if isinstance(row.target, torch._ops.OpOverload):
        return row.target.namespace in ("aten", "prims")
    if isinstance(row.target, torch._ops.HigherOrderOperator):
        return not any(isinstance(argument, torch._ops.OpOverload) for argument in row.args)
    owner = str(getattr(row.target, "__module__", "")).partition(".")[0]
    return row.op in ("call_method", "call_module") or owner in ("torch", "_operator")


def holds_only_torch_ops(rewrites: Iterable[Rewrite]) -> bool:
    return all(_is_torch_own(row) for rewrite in rewrites for row in rewrite.after.calls())


def _explains(other: Failed, failed: Failed) -> bool:
    theirs, ours = other.difference, failed.difference
    is_alike = (family(theirs.kind), theirs.cause) == (family(ours.kind), ours.cause) or ours.is_excused
    return is_alike and theirs.place == ours.place and (ours.place is None or other.call == failed.call)


def unexplained(found: Sequence[Failed], by: Sequence[Failed]) -> list[Failed]:
    """Those that the other compile does not show, in the same place and the same way."""
    return [failed for failed in found if not any(_explains(other, failed) for other in by)]


def is_our_refusal(refusal: Refused, stage: Stage, rewrites: Iterable[Rewrite]) -> bool:
    """Dynamo cannot trace every ATen op, and at some stages only magi-fuzz asks it to."""
    return stage.compiles_afresh and isinstance(refusal.error, Unsupported) and holds_only_torch_ops(rewrites)
