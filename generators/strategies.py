"""The generators as Hypothesis strategies."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from hypothesis import strategies as st

from magi_fuzz.generators.choices import Choices, T
from magi_fuzz.generators.kernels.launches import generate_launch
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import USUAL, checked_names, dtype_name


class _DrawnChoices(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def below(self, limit: int) -> int:
        return self._draw(st.integers(0, limit - 1))


@st.composite
def _generated(draw: st.DrawFn, make: Callable[[Choices], T]) -> T:
    return make(_DrawnChoices(draw))


def programs(
    *,
    min_ops: int = 1,
    max_ops: int = 12,
    dtypes: Iterable[torch.dtype] | None = None,
    gradients: bool = True,
    control_flow: bool = False,
    dynamic: bool = False,
) -> st.SearchStrategy[Program]:
    """Programs that eager PyTorch runs with no undefined behaviour.

    `dtypes` limits the inputs and explicit casts; comparisons and promotion can still make others.
    With `gradients`, some programs have inputs that require them. With `control_flow`, most hold a `cond` or a
    `while_loop`, whose steps count as ops. With `dynamic`, they ask for sizes, and most have calls at several.
    """
    if not 1 <= min_ops <= max_ops:
        raise ValueError(f"need 1 <= min_ops <= max_ops, but they are {min_ops} and {max_ops}")
    names = checked_names(USUAL if dtypes is None else map(dtype_name, dtypes))
    options = Options(min_ops, max_ops, names, gradients, dynamic=dynamic, control_flow=control_flow)
    return _generated(lambda choices: generate(choices, options))


def kernels() -> st.SearchStrategy[Launch]:
    """Launches of kernels that verify, stay in bounds, have no races and compute exactly."""
    return _generated(generate_launch)
