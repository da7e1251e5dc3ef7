"""Whole kernels, with their grids and arguments."""

from __future__ import annotations

import math
import random
from collections.abc import Callable

from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.kernels.statements import THEMES, Writer
from magi_fuzz.generators.kernels.values import FLOATS, INTEGERS, SLACK, Values
from magi_fuzz.kir.interpreter import KernelFault, Machine
from magi_fuzz.kir.kernel import Kernel, Launch
from magi_fuzz.kir.nodes import Buffer, Number, Scope, Type, Var
from magi_fuzz.kir.traversal import without_unused_parameters
from magi_fuzz.program.dtypes import DTYPE_INFO

_MOTIFS, _WEIGHTS = zip(*THEMES.values(), strict=True)
_DTYPES = ("int32", "float32", "int32", "float32", "int64")
_GRIDS = ((1,), (1,), (1,), (1,), (1,), (2,), (2,), (3,), (2, 2), (1, 2))
_TRIES = 4
_MOST_PARTS = 4


def _contents(choices: Choices, dtype: str, size: int) -> tuple[Number, ...]:
    pool: tuple[Number, ...] = FLOATS if dtype == "float32" else INTEGERS
    if dtype != "float32" and choices.chance(0.08):
        highest = int(DTYPE_INFO[dtype].highest)
        pool += (highest, -highest - 1, highest // 2 + 1)
    # One choice for a whole buffer: a choice for each element would swamp Hypothesis.
    return tuple(random.Random(choices.below(1 << 20)).choices(pool, k=size))


def _setting(choices: Choices, large: bool) -> tuple[Launch, Values]:
    """A launch of an empty kernel."""
    block, grid = choices.pick((32, 64, 128, 256, 512) if large else (2, 4, 4, 8, 1)), choices.pick(_GRIDS)
    main = choices.pick(_DTYPES)
    source, *writable = (
        Buffer(name, choices.pick(_DTYPES) if choices.chance(0.3) else main) for name in "xyz"[: choices.between(2, 3)]
    )
    arguments: dict[str, Number | tuple[Number, ...]] = {
        buffer.name: _contents(choices, buffer.dtype, (block + SLACK) * (1 if buffer is source else math.prod(grid)))
        for buffer in (source, *writable)
    }
    values = Values(choices, [source, *writable], block, grid)
    values.counters += [Var("m"), Var("n")]
    values.visible += [*values.counters, Var("s", Type(main))]
    arguments |= {var.name: choices.pick((2, 0, 1, 3, 0, 2, 3, 5, 4, -1)) for var in values.counters}
    arguments["s"] = values.constant(main).value
    return Launch(Kernel((*values.buffers, *values.visible), block, []), grid, arguments), values


def generate_launch(choices: Choices, theme: str | None = None, large: bool = False) -> Launch:
    """A part is a statement or a motif, and one is the `theme`'s. With `large`, a block spans a warp or several."""
    launch, values = _setting(choices, large)
    writer, machine, body = Writer(values), Machine(launch, strict=True), launch.kernel.body

    def add(motif: Callable[[Writer], Scope]) -> None:
        nonlocal machine
        for _ in range(_TRIES):
            marks, trial = writer.marks(), machine.fork()
            part = motif(writer)
            try:
                trial.run(part)
            except KernelFault:
                writer.forget_since(marks)
            else:
                machine = trial
                body.extend(part)
                return

    parts = choices.between(1, _MOST_PARTS)
    themed_at = choices.below(parts)
    for position in range(parts):
        add(THEMES[theme][0] if theme and position == themed_at else choices.weighted(_MOTIFS, _WEIGHTS))
    for var in writer.locals[-2:]:
        if not choices.chance(0.15):
            add(lambda writer, var=var: [writer.observed(var)])  # type: ignore[misc]
    return without_unused_parameters(launch)
