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
        "_stays_in_int64": _always,
        "_divides_exactly_in_float64": _always,
        "_compares_exactly_in_float64": _always,
        "_metadata_is_current": _always,
        "_is_overwritten_later": _never,
        "_needs_detach": _never,
        "_needs_reshape": _never,
        "_needs_opmath": _never,
        "_is_reciprocal_times_number": _never,
        "_python_arithmetic_dtype": lambda op, left, right: torch.float32,
    },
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
