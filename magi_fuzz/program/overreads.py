"""Finds a kernel that reads past the end of an operand. Only the public function in front of it would check sizes."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from magi_fuzz.program import interpreter
from magi_fuzz.program.defined import UndefinedBehaviour, tensors_in
from magi_fuzz.program.steps import Step
from magi_fuzz.program.tensors import same_values, whole_storage

_MARGIN = 256


def _followed_by(garbage: int, tensor: Tensor) -> Tensor:
    flat = whole_storage(tensor := tensor.detach().resolve_conj().resolve_neg())
    padded = torch.cat([flat, flat.new_full((_MARGIN,), garbage)])
    return padded.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def check_reads_inside(step: Step, values: dict[str, Any]) -> None:
    """Runs the step on copies, twice, with other values after their ends. Raises UndefinedBehaviour, or what it does."""
    operands, runs = {name: values[name] for name in step.reads}, []
    for garbage in (0, 1):
        padded = tree_map_only(Tensor, functools.partial(_followed_by, garbage), operands)
        runs.append(tensors_in([interpreter.call(step, padded)]))
    if not all(a.shape == b.shape and same_values(a, b).all() for a, b in zip(*runs, strict=True)):
        raise UndefinedBehaviour(f"{step.op} reads past the end of a tensor, or leaves a result unwritten")
