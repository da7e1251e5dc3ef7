"""Shapes of graph that passes look for, whatever the ops in them."""

from __future__ import annotations

import contextlib
from typing import Any

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import apply, pick_op
from magi_fuzz.generators.table import GROUPS, Op, rows_where
from magi_fuzz.program.steps import Ref, map_leaves

_FUNCTIONAL = rows_where(lambda op: op.spellings and op.name != "setitem")
_JOINING = rows_where(lambda op: op.group == "arithmetic" or op.name in ("cat", "stack"))


def on(builder: Builder, x: Value | None, op: Op | None = None) -> Value:
    """An op, by default any, with `x` as its first operand if that fits."""
    builder.focus = x
    result = (op or pick_op(builder, _FUNCTIONAL)).emit(builder)
    builder.focus = None
    if not result:
        raise Rejected
    return builder.choices.pick(result) if isinstance(result, list) else result


def chain(builder: Builder) -> None:
    """g(f(x)), or f(f(x))"""
    op = pick_op(builder, _FUNCTIONAL)
    x = on(builder, None, op)
    for _ in range(builder.choices.pick((1, 1, 2, 3))):
        op = op if builder.choices.chance(0.3) else pick_op(builder, _FUNCTIONAL)
        x = on(builder, x, op)


def again(builder: Builder, made: Value) -> Value:
    """Repeats the last step, on the same tensors or on others like them."""
    step, others = builder.steps[-1], builder.choices.pick((0.0, 0.5, 1.0, 1.0))

    def alike(leaf: Any) -> Any:
        x = builder.value_of(leaf) if type(leaf) is Ref else leaf
        if isinstance(x, Value) and x.dtype and builder.choices.chance(others):
            role = builder.role_of(x)
            return builder.new_state(role, x.dtype, x.shape) if role else builder.new_input(x.dtype, x.shape)
        return x

    kwargs = {key: map_leaves(value, alike) for key, value in step.kwargs.items()}
    twin = builder.emit(step.op, map_leaves(step.args, alike), kwargs)
    if made.ref.name not in step.defines or not twin:
        raise Rejected
    return builder.value_of(Ref(builder.steps[-1].defines[step.defines.index(made.ref.name)]))


def join(builder: Builder, parts: list[Value]) -> Value:
    op, choices = pick_op(builder, _JOINING), builder.choices
    parts = choices.shuffled(parts) if choices.chance(0.3) else parts
    if op.name in ("cat", "stack") or choices.chance(0.15):
        dim = choices.between(-parts[0].rank, max(parts[0].rank - 1, 0))
        return builder.compute("torch.stack" if op.name == "stack" else "torch.cat", (parts, dim), total=True)
    return builder.compute(choices.pick(op.spellings), parts[:2])


def siblings(builder: Builder) -> None:
    """g(f(x), f(y)), or f(x) twice"""
    parts = [on(builder, None)]
    for _ in range(builder.choices.pick((1, 1, 1, 2))):
        parts.append(again(builder, parts[-1]))
    if builder.choices.chance(0.8):
        joined = join(builder, parts)
        if builder.choices.chance(0.3):
            on(builder, joined)


def apart_and_together(builder: Builder) -> None:
    """cat(f(piece) for piece in x.split(...)), or cat(...).split(...)"""
    choices = builder.choices
    x = apply(builder, "cat") if choices.chance(0.2) else builder.tensor(ranks=range(1, 5))
    dim = choices.between(-x.rank, x.rank - 1)
    size = x.shape[dim]
    first = choices.pick((-(-size // 2), max(size // 2, 1), 1))
    name, amount = choices.pick((("split", first), ("split", [first, size - first]), ("chunk", 2), ("narrow", 0)))
    if name == "narrow":
        pieces = [builder.emit("Tensor.narrow", (x, dim, *span)) for span in ((0, first), (first, size - first))]
    else:
        pieces = builder.emit(f"Tensor.{name}", (x, amount, dim))
    if choices.chance(0.3):
        spelling = choices.pick(pick_op(builder, GROUPS["unary"]).spellings)
        pieces = [builder.emit(spelling, (piece,)) for piece in pieces]
    with contextlib.suppress(Rejected):
        _ = builder.emit("torch.cat", (pieces, dim), total=True) if choices.chance(0.75) else join(builder, pieces)
