"""Motifs that ask for sizes. Only a real capture shows what becomes of them."""

from __future__ import annotations

from typing import Any

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import apply
from magi_fuzz.generators.motifs.near_misses import restructure
from magi_fuzz.generators.samplers import NOT_0D
from magi_fuzz.program.dtypes import NUMBERS

_UNARY = ("relu", "neg", "abs", "sigmoid", "tanh", "square", "sin")


def _construct(builder: Builder, size: Value) -> Value:
    choices = builder.choices
    shape = size if isinstance(size.real, tuple) else (size,)
    args = (shape, 2.0) if choices.chance(0.3) else (shape,)
    return builder.compute("torch.full" if len(args) > 1 else choices.pick(("torch.ones", "torch.zeros")), args)


def _query_among_users(builder: Builder, x: Value, twin: Value | None = None) -> Value:
    """Asks for the size of `x`, uses both, and gives the last unary result. `twin` is `x` under another name."""
    choices = builder.choices
    if choices.chance(0.15):
        apply(builder, choices.pick(_UNARY), x)
    op, *dim = choices.pick((("Tensor.size",), ("Tensor.shape",), ("Tensor.size",), ("Tensor.size", 0)))
    size = builder.emit(str(op), (x, *dim), total=True)
    builder.withdraw([size])
    if used_early := choices.chance(0.08):
        _construct(builder, size)
    if twin is not None:
        restructure(builder, twin)
    if choices.chance(0.08):
        builder.emit(choices.pick(("Tensor.unsqueeze", "Tensor.sum")), (x, 0), total=True)
    latest = x
    for _ in range(choices.pick((1, 1, 2, 3))):
        latest = apply(builder, choices.pick(_UNARY), latest)
    x.returned, latest.returned = choices.chance(0.04), True
    if not used_early:
        _construct(builder, size)
    return latest


def size_query(builder: Builder) -> None:
    """b = f(x); n = b.size(); c = b.relu(); torch.zeros(n)"""
    x = builder.emit("operator.add", (builder.tensor(NUMBERS, NOT_0D), 1), total=True)
    twin = None
    if builder.choices.chance(0.2):
        twin, x = x, builder.emit("Tensor.contiguous", (x,), total=True)
    _query_among_users(builder, x, twin)
    if builder.choices.chance(0.8):
        builder.withdraw([x])


def data_dependent_size(builder: Builder) -> None:
    """b = x.nonzero() or x[x > 0], and ops that work at whatever size that has."""
    choices = builder.choices
    # A fresh input, since rounding in a computed one could change the size.
    x = builder.new_input(builder.dtype(NUMBERS), builder.shape(range(1, 3)))
    if choices.chance(0.4):
        found = builder.emit(choices.pick(("Tensor.nonzero", "torch.nonzero")), (x,), total=True)
    else:
        mask = builder.emit("operator.gt", (x, 0), total=True)
        found = builder.emit(choices.pick(("operator.getitem", "Tensor.masked_select")), (x, mask), total=True)
    known = list(builder.tensors)
    try:
        # The sum has a known size, so later steps and a block's result can use it.
        known.append(builder.emit("Tensor.sum", (_query_among_users(builder, found),), total=True))
    finally:
        # Most ops would make torch ask about the size, which it refuses to do.
        builder.tensors = [value for value in known if value is not found]


def size_arithmetic(builder: Builder) -> None:
    """n = x.size(0); m = n * 2, for a view, a slice or a constructor."""
    choices = builder.choices
    x = builder.tensor(ranks=NOT_0D)
    dim = choices.below(x.rank)
    size = builder.emit("Tensor.size", (x, dim), total=True)
    if choices.chance(0.25):
        builder.emit(choices.pick(("Tensor.view", "Tensor.reshape")), (x, *choices.shuffled((size, -1))), total=True)
        return
    if choices.chance(0.2) and x.rank == 2:
        product = builder.emit("operator.mul", (size, builder.emit("Tensor.size", (x, 1 - dim), total=True)))
        builder.emit("Tensor.reshape", (x, product), total=True)
        return
    name, number = choices.pick((("sub", 1), ("floordiv", 2), ("add", 1), ("mul", 2)))
    size = builder.emit(f"operator.{name}", (size, number), total=True)
    if size.real < 0:
        raise Rejected
    if choices.chance(0.5):
        part: Any = choices.pick((slice(None, size), slice(size, None)))
        builder.emit("operator.getitem", (x, (*[slice(None)] * dim, part) if dim else part), total=True)
    elif choices.chance(0.3):
        builder.emit("torch.arange", (size,), total=True)
    else:
        _construct(builder, size)


def layout_query(builder: Builder) -> None:
    """x * x.numel(), or the like with an input's stride"""
    choices, x = builder.choices, builder.new_input(builder.dtype(NUMBERS), builder.shape(NOT_0D))
    op, *dim = choices.pick((("numel",), ("stride", choices.below(x.rank))))
    asked = builder.compute(f"Tensor.{op}", (x, *dim), total=True)
    builder.emit(choices.pick(("operator.mul", "operator.add")), (builder.tensor(NUMBERS), asked), total=True)
