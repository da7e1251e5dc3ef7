"""`torch.cond` and `torch.while_loop` as plain Python. torch's own versions compile, even when called eagerly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

_MOST_TRIPS = 1000


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    return if_true(*operands) if predicate else if_false(*operands)


def while_loop(
    test: Callable[..., Any], body: Callable[..., Any], carried: Sequence[Any], fixed: Sequence[Any] = ()
) -> tuple[Any, ...]:
    for trips in range(_MOST_TRIPS):
        if not test(*carried, *fixed):
            # With no trip, torch returns copies.
            return tuple(v.clone() if isinstance(v, torch.Tensor) and not trips else v for v in carried)
        carried = body(*carried, *fixed)
    raise RuntimeError(f"a while_loop does not end in {_MOST_TRIPS} trips")
