"""Finds a call whose result comes from beyond the end of an operand, or from memory that nothing wrote."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from magi_fuzz.program import interpreter
from magi_fuzz.program.defined import UndefinedBehaviour, tensors_in
from magi_fuzz.program.steps import Step
from magi_fuzz.program.tensors import same_values, whole_storage

_MARGIN = 256


@contextlib.contextmanager
def unwritten_memory(is_poisoned: bool) -> Iterator[None]:
    """Poisoned, what a kernel leaves unwritten holds NaN or the largest integer."""
    earlier = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(is_poisoned, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(earlier[0], warn_only=earlier[1])


def _followed_by(garbage: int, tensor: Tensor) -> Tensor:
    flat = whole_storage(tensor := tensor.detach().resolve_conj().resolve_neg())
    padded = torch.cat([flat, flat.new_full((_MARGIN,), garbage)])
    return padded.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def check_no_stray_memory(step: Step, values: dict[str, Any]) -> None:
    """Runs the step twice, on copies with other values after their ends. Raises UndefinedBehaviour if it matters."""
    operands, runs = {name: values[name] for name in step.reads}, []
    for garbage in (0, 1):
        padded = tree_map_only(Tensor, functools.partial(_followed_by, garbage), operands)
        with unwritten_memory(is_poisoned=bool(garbage)):
            runs.append(tensors_in([interpreter.call(step, padded)]))
    if not all(a.shape == b.shape and same_values(a, b).all() for a, b in zip(*runs, strict=True)):
        raise UndefinedBehaviour(f"{step.op} reads past the end of a tensor, or leaves a result unwritten")
