"""Motifs that update state: lists of parameters, running statistics, and buffers that a custom op writes to."""

from __future__ import annotations

import contextlib
from typing import Any

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.aliasing import interleave, view_of
from magi_fuzz.generators.motifs.structures import on
from magi_fuzz.generators.samplers import Draw
from magi_fuzz.program.dtypes import FLOATS, NUMBERS
from magi_fuzz.program.training.library import LIBRARY, PREFIX

# name: how many further operands it has
_FOREACH = dict.fromkeys(("neg", "abs", "sqrt", "rsqrt", "reciprocal", "sign", "zero", "exp"), 0)
_FOREACH |= dict.fromkeys(("add", "sub", "mul", "div", "maximum", "clamp_max", "copy", "pow"), 1)
_FOREACH |= dict.fromkeys(("addcmul", "addcdiv", "lerp"), 2)


def _related(builder: Builder, x: Value, others: list[Value]) -> Value:
    """Of the same shape: computed from it or from another of its list, or any such tensor."""
    with contextlib.suppress(Rejected):
        source = builder.choices.pick([each for each in others if each.shape == x.shape])
        if builder.choices.chance(0.25) and source.rank:
            return builder.compute("Tensor.flip", (source, (0,)))
        if builder.choices.chance(0.25) and (made := on(builder, source)).shape == x.shape:
            return made
    return builder.exactly(x.shape, builder.dtype(NUMBERS, like=x.dtype))


def foreach(builder: Builder) -> None:
    """torch._foreach_add_([a, b], [c, d]), and then more of such ops on the same list, as an optimiser has them"""
    choices, draw = builder.choices, Draw(builder)
    tensors = list(dict.fromkeys(builder.destination(NUMBERS) for _ in range(choices.pick((1, 2, 2, 3)))))
    for _ in range(choices.pick((1, 1, 2, 3))):
        name, count = choices.pick([*_FOREACH.items(), ("add", 1), ("mul", 1)])
        operands: list[Any] = [[_related(builder, x, tensors) for x in tensors] for _ in range(count)]
        if count and name != "copy" and choices.chance(0.4):
            numbers = [draw.number(x.dtype) for x in tensors]
            last = choices.pick((numbers[0], numbers, builder.exactly((), tensors[0].dtype)))
            operands[count - (not name.startswith("addc")) :] = [last]
        keywords = draw.maybe(0.3 if name in ("add", "sub") and len(operands) == 1 else 0, alpha=(2, -1))
        with contextlib.suppress(Rejected):
            suffix = "_" if name in ("zero", "copy") or choices.chance(0.6) else ""
            tensors = builder.emit(f"torch._foreach_{name}{suffix}", (tensors, *operands), keywords) or tensors


def training_norm(builder: Builder) -> None:
    """F.batch_norm(x, mean, variance, training=True), which writes to its statistics"""
    choices, draw = builder.choices, Draw(builder)
    x = builder.tensor(FLOATS, range(2, 5))
    channels, dtype = x.shape[1:2], "float32" if choices.chance(0.3) else str(x.dtype)
    mean = builder.new_input(dtype, channels, [choices.pick((0.0, 1.0, -0.5)) for _ in range(channels[0])])
    variance = builder.new_input(dtype, channels, [choices.pick((1.0, 2.0, 0.5)) for _ in range(channels[0])])
    affine = [builder.exactly(channels, dtype) if choices.chance(0.6) else None for _ in range(2)]
    op, mode = choices.pick(
        (("F.batch_norm", "training"), ("F.batch_norm", "training"), ("F.instance_norm", "use_input_stats"))
    )
    for _ in range(choices.pick((1, 1, 2))):
        if choices.chance(0.3):
            on(builder, mean)
        x = builder.compute(op, (x, mean, variance, *affine), {mode: True, **draw.maybe(0.4, momentum=(0.5, 1.0, 0.0))})


def writing_custom_op(builder: Builder) -> None:
    """A custom op that writes to views, among other reads and writes of their base."""
    choices, base = builder.choices, builder.destination(NUMBERS)
    if base.real.requires_grad:
        raise Rejected
    base = builder.compute("operator.add", (base, 1)) if choices.chance(0.3) else base
    first = view_of(builder, base) if choices.chance(0.6) else base
    second = view_of(builder, base) if choices.chance(0.5) else builder.new_input(str(first.dtype), first.shape)
    if base.rank and base.shape[0] > 1 and choices.chance(0.4):
        first, second = (
            builder.compute("operator.getitem", (base, at)) for at in choices.pick(((0, 1), (slice(1), slice(1, 2))))
        )
    if second.real.requires_grad:
        raise Rejected
    if choices.chance(0.4):
        on(builder, choices.pick((base, first)))
    for name in choices.shuffled(list(LIBRARY))[: choices.pick((1, 1, 2))]:
        arguments = {"increment_all": ([first, second],), "take_and_clear": (first,)}.get(name, (first, second))
        with contextlib.suppress(Rejected):
            builder.emit(PREFIX + name, arguments)
    base.returned = None if base.is_input else True
    if choices.chance(0.4):
        interleave(builder, [base, first])
