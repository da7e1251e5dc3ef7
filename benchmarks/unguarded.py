"""Each built-in pass with one soundness guard disabled, as in unguarded.py:reshape_remove._is_a_view."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.fx import Graph

from magi_fuzz.passes import BUILT_IN, metadata


def _always(*_: object) -> bool:
    return True


def _never(*_: object) -> bool:
    return False


# module: {guard: what stands in for it}
GUARDS: dict[str, dict[str, Callable[..., Any]]] = {
    "defer_size_check": {
        "_keeps_shape": lambda user: metadata.is_tensor(user) and len(user.all_input_nodes) == 1,
        "_shape_holds_until": _always,
        "_last_before_use": lambda chain, first_use, position: chain[-1],
    },
    "constant_folding": dict.fromkeys(
        (
            "_is_never_written",
            "_keeps_aliasing",
            "_keeps_strides",
            "_has_static_shape",
            "_is_literal",
            "_full_takes_exactly",
        ),
        _always,
    ),
    "reshape_remove": dict.fromkeys(
        (
            "_is_a_view",
            "_is_never_restructured",
            "_has_one_user",
            "_starts_contiguous",
            "_is_broadcast_alike",
            "_layout_is_unseen",
            "_source_keeps_its_values",
        ),
        _always,
    ),
    "remove_item": {
        "_is_overwritten_later": _never,
        "_needs_detach": _never,
        "_needs_reshape": _never,
        "_needs_opmath": _never,
        "_python_arithmetic_dtype": lambda op, left, right: torch.float32,
    },
}
# Soundness guards whose loss no generated program can show. Each has example tests instead.
OUT_OF_REACH = {
    "reshape_remove._is_not_saved_from_the_caller": "needs a write between the forward and the backward pass",
    "reshape_remove, on switches_modes": "programs do not switch gradients or autocast",
    "constant_folding, on requires_grad": "Dynamo does not capture a constructor that requires a gradient",
    "remove_item._may_be_saved_for_backward": "needs a write between the forward and the backward pass",
    "remove_item._gives_recorded_dtype": "programs do not switch autocast or the default dtype",
    "remove_item._stays_in_int64": "a program whose Python integers leave int64 is not valid",
    "remove_item._cannot_divide_by_zero": "only differs where eager raises",
    "remove_item._always_holds": "only differs where eager raises",
    "remove_item._metadata_is_current": "only spoils metadata in graphs where torch's own is stale",
    "remove_item._divides_exactly_in_float64": "the difference is within rounding",
    "remove_item._compares_exactly_in_float64": "the difference is within rounding",
    "remove_item._backward_sees_same_number": "the difference is within rounding",
    "remove_item._is_reciprocal_times_number": "the difference is within rounding, short of an overflow",
    "remove_item._is_on_device": "programs keep to one device",
    "remove_item._rounds_same_quotient": "needs a GPU",
}


def _without(module_name: str, guard: str) -> Callable[[Graph], None]:
    module, sound = importlib.import_module(f"magi_fuzz.passes.{module_name}"), BUILT_IN[module_name.replace("_", "-")]

    def run(graph: Graph) -> None:
        with mock.patch.object(module, guard, GUARDS[module_name][guard]):
            sound()(graph)

    run.stages = sound.stages  # type: ignore[attr-defined]
    return run


globals().update(
    {name: SimpleNamespace(**{guard: _without(name, guard) for guard in guards}) for name, guards in GUARDS.items()}
)
