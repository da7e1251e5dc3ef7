"""The elements of a result that torch leaves unspecified, and those that they reach through later ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from magi_fuzz.oracles.rounding.twins import Twins
from magi_fuzz.program.defined import tensors_in
from magi_fuzz.program.semantics import CARRY_NAN, CASTS, IGNORE_VALUES, RUNNING_STATISTICS

# A mask that broadcasts to a result, and the reason.
Unknown = tuple[Tensor, str]
_NORMS = {*RUNNING_STATISTICS, "native_batch_norm_legit_no_training", "native_group_norm"}
# Eager's scalar and vector code take different branches for a NaN.
_BRANCH_ON_NAN = {f"{name}_backward" for name in ("hardshrink", "softshrink", "hardtanh", "hardswish", "elu")}


def everywhere(reason: str, like: Tensor) -> Unknown:
    return torch.ones((), dtype=torch.bool, device=like.device), reason


def _tied(operand: Tensor, chosen: Tensor, dim: int) -> Tensor:
    """Which of the chosen values occur more than once along `dim`."""
    operand, found = (
        torch.atleast_1d(each).double().nan_to_num(math.pi).movedim(dim, -1) for each in (operand, chosen)
    )
    ordered, found = operand.sort().values.contiguous(), found.contiguous()
    counts = torch.searchsorted(ordered, found, right=True) - torch.searchsorted(ordered, found)
    return (counts > 1).movedim(-1, dim).reshape(chosen.shape)


def _multiplies_padding(name: str, args: Any, twins: Twins) -> bool:
    """Whether a convolution may multiply zeros that are no part of any tensor by a value that is not finite."""
    if name == "convolution":
        factors, has_zeros = args[1:2], any(args[4]) or args[6]
    else:
        factors, has_zeros = args[:3], name == "convolution_backward"
    return bool(has_zeros) and not all(twins.values(each).isfinite().all() for each in factors)


def _pooled_ties(name: str, args: Any) -> Tensor:
    """The windows whose maximum occurs twice. They choose otherwise if later elements count for more or less."""
    ranks = args[0].detach().double().nan_to_num(math.inf).unique(return_inverse=True)[1]
    positions = torch.arange(ranks.numel(), device=ranks.device).view(ranks.shape)
    pool = getattr(torch.ops.aten, name)
    last, first = (pool((ranks * ranks.numel() + each).double(), *args[1:])[1] for each in (positions, -positions))
    differs: Tensor = last != first
    return differs


def unspecified(name: str, args: Any, kwargs: Any, results: Sequence[Tensor], twins: Twins) -> dict[int, Unknown]:
    """By the position of the result."""
    if name in ("copysign", "signbit") and isinstance(args[-1], Tensor):
        is_nan = twins.values(args[-1]).isnan()
        return {0: (is_nan, "the sign of a NaN is observed")} if is_nan.any() else {}
    if name in _BRANCH_ON_NAN and (is_nan := twins.values(list(tensors_in(args))[1]).isnan()).any():
        return {0: (is_nan, "eager's own kernels differ on this gradient at a NaN")}
    if name == "logit_backward" and (is_minus_zero := twins.values(args[1]).reciprocal().isneginf()).any():
        return {0: (is_minus_zero, "eager's own kernels differ on this gradient at -0.0")}
    if name == "gelu" and (is_infinite := twins.values(args[0]).isposinf()).any():
        return {0: (is_infinite, "eager's own kernels differ on the gelu of infinity")}
    if name.startswith("upsample") and "nearest" not in name and not twins.values(args[0]).isfinite().all():
        return {0: everywhere("an infinity is interpolated, with weights that may be zero", args[0])}
    if name.startswith("scaled_dot_product") and "backward" not in name:
        scored = [twins.values(each) for each in args[:2]]
        if not all(each.isfinite().all() for each in scored):
            return {0: everywhere("attention kernels differ on a query or key that is not finite", args[0])}
    if name.startswith("convolution") and _multiplies_padding(name, args, twins):
        reason = "kernels differ on whether padding times an infinity is NaN"
        return dict.fromkeys(range(len(results)), everywhere(reason, args[0]))
    if name in _NORMS and not all(twins.values(x).isfinite().all() for x in tensors_in(args[1:])):
        reason = "a norm may scale before it shifts or after, and one of its factors is not finite"
        return dict.fromkeys(range(len(results)), everywhere(reason, args[0]))
    if "max_pool" in name and len(results) == 2 and (tied := _pooled_ties(name, args)).any():
        return {1: (tied, "a pool may take any of its ties")}
    if name == "topk" and not kwargs.get("sorted", (*args, True)[min(len(args), 4)]):
        return dict.fromkeys((0, 1), everywhere("an unsorted topk may come in any order", args[0]))
    if name == "topk" or (name == "sort" and not kwargs.get("stable")):
        dim = kwargs.get("dim", (*args, -1)[min(len(args), 2 if name == "topk" else 1)])
        if (tied := _tied(args[0], results[0], dim)).any():
            return {1: (tied, "ties may come in any order")}
    return {}


def _by_nan(op: Any, args: Any, kwargs: Any, twins: Twins) -> list[Tensor] | None:
    """Runs the op on ones, with NaN for what is unknown. None if an index is unknown, or the op refuses."""
    data = {id(tensor) for tensor in tensors_in(args[:1])}

    def marked(tensor: Tensor) -> Tensor:
        unknown = twins.unknown(tensor)
        if tensor.is_floating_point() or id(tensor) in data:
            ones = torch.ones(tensor.shape, dtype=torch.float64, device=tensor.device)
            return ones.masked_fill(unknown[0], math.nan) if unknown else ones
        if unknown:
            raise IndexError
        return twins.values(tensor)

    try:
        args, kwargs = tree_map_only(Tensor, marked, (args, {key: kwargs[key] for key in kwargs if key != "dtype"}))
        return [result.isnan() for result in tensors_in((op(*args, **kwargs),))]
    except (IndexError, RuntimeError):
        return None


def reached(op: Any, name: str, args: Any, kwargs: Any, results: Sequence[Tensor], twins: Twins) -> dict[int, Unknown]:
    """The elements of each result that depend on an unknown one. Where no rule says which, all of them."""
    read = args[1:] if name == "copy" or name in IGNORE_VALUES else args
    operands = tensors_in((*read, *(value for key, value in kwargs.items() if key != "out")))
    if not (found := list(filter(None, map(twins.unknown, operands)))):
        return {}
    reason, masks = found[0][1], None
    if torch.Tag.pointwise in op.tags or name in CASTS or name in ("clone", "masked_fill", "threshold_backward"):
        combined = torch.zeros(results[0].shape, dtype=torch.bool, device=results[0].device)
        for mask, _ in found:
            combined |= mask.to(combined.device)
        masks = [combined] * len(results)
    elif name in CARRY_NAN and "out" not in kwargs:
        masks = _by_nan(op, args, kwargs, twins)
    if masks is None or [mask.shape for mask in masks] != [result.shape for result in results]:
        return {position: everywhere(reason, result) for position, result in enumerate(results)}
    return {position: (mask, reason) for position, mask in enumerate(masks)}
