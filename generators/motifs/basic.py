"""Motifs of single ops, writes and Python numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.inputs import vectorised
from magi_fuzz.generators.samplers import Draw
from magi_fuzz.generators.table import GROUPS, OPS, TORCH, Op, rows_where
from magi_fuzz.program.dtypes import DTYPE_INFO

Motif = Callable[[Builder], Any]

_WRITERS = rows_where(lambda op: op.in_place_spellings)
_WITH_OUT = rows_where(lambda op: op.group in ("arithmetic", "unary", "logic", "matmul") and TORCH in op.forms)
_ARITHMETIC = ("add", "mul", "sub", "truediv")
_COMPARISONS = ("lt", "gt", "le", "ge", "eq", "ne")
_WITH_NUMBERS = rows_where(lambda op: op.operator in _ARITHMETIC + _COMPARISONS)


def pick_op(builder: Builder, ops: Sequence[Op]) -> Op:
    style = builder.style
    if style.favoured and builder.choices.chance(0.6) and (favoured := [op for op in ops if op.name in style.favoured]):
        return builder.choices.pick(favoured)
    return builder.choices.weighted(ops, [op.weight * (4 if op.exact or not style.exact else 1) for op in ops])


def one_of(group: str) -> Motif:
    def motif(builder: Builder) -> Any:
        op = pick_op(builder, GROUPS[group])
        return op.emit(builder, in_place=not op.spellings)

    return motif


def consume(builder: Builder, x: Value, groups: Sequence[str]) -> Any:
    """An op from one of the groups, on `x` if that fits."""
    builder.focus = x
    return one_of(builder.choices.pick(groups))(builder)


def apply(builder: Builder, name: str, x: Value | None = None) -> Value:
    """The table's op of this name, on `x`."""
    op = next(row for row in OPS if row.name == name)
    builder.focus, uses = x, x.uses if x else -1
    result = op.emit(builder)
    if not isinstance(result, Value) or (x is not None and x.uses == uses):
        raise Rejected
    return result


def write(builder: Builder, into: Value | None = None) -> None:
    builder.focus = into
    builder.choices.weighted(_WRITERS, [op.weight for op in _WRITERS]).emit(builder, in_place=True)


def write_to_out(builder: Builder) -> None:
    """torch.op(x, ..., out=y)"""
    op = pick_op(builder, _WITH_OUT)
    args, kwargs = op.sampler(Draw(builder, f"torch.{op.name}", op.dtypes))
    like = builder.compute(f"torch.{op.name}", args, kwargs)
    like.returned = False
    out = builder.exactly(like.shape, like.dtype)
    if not out.real.is_contiguous():
        raise Rejected  # Dynamo refuses it
    builder.emit(f"torch.{op.name}", args, kwargs | {"out": out})
    if out is not like:
        builder.retract(like)
    out.returned = None if out.is_input else True


def write_through_view(builder: Builder) -> None:
    """view = x[...]; view.op_(...)"""
    builder.focus = builder.destination()
    write(builder, one_of("view")(builder))


def read_then_write(builder: Builder) -> None:
    """y = f(x); x.op_(...), where y must keep what it read."""
    source = builder.destination()
    consume(builder, source, ("copy", "arithmetic", "cast", "index", "join"))
    write(builder, source)


def _item(builder: Builder) -> tuple[Value, Value]:
    dtypes, choices = builder.options.item_dtypes, builder.choices
    source = None
    if choices.chance(0.25):
        source = builder.existing(lambda value: value.dtype in dtypes and value.real.numel() == 1)
    if source is None:
        dtype = builder.dtype(dtypes) if choices.chance(0.4) else builder.any_dtype(dtypes)
        # A Python number keeps its range whatever tensor it meets.
        beyond, share = DTYPE_INFO[dtype].beyond_float16, 0.7 if builder.style.main_dtype == "float16" else 0.05
        unusual = [beyond] if beyond and choices.chance(share) else None
        source = builder.new_input(dtype, choices.pick(((), (1,), (), (1,), (1, 1))), unusual)
    return source, builder.emit("Tensor.item", (source,), total=True)


def _scalar_arithmetic(builder: Builder, number: Value) -> Value:
    choices = builder.choices
    floating = isinstance(number.real, float)
    dtype = "float32" if floating else "int64"
    other = choices.pick(builder.scalars) if choices.chance(0.2) else Draw(builder).number(dtype)
    if isinstance(number.real, bool) or isinstance(getattr(other, "real", other), bool):
        raise Rejected
    rare = (*_COMPARISONS, *(() if floating else ("floordiv", "mod")))
    name = choices.pick(rare if choices.chance(0.12) else _ARITHMETIC)
    return builder.compute(f"operator.{name}", (other, number) if choices.chance(0.2) else (number, other), total=True)


def python_scalar(builder: Builder) -> None:
    """n = s.item(), perhaps some Python arithmetic or a write to s, then x OP n."""
    choices = builder.choices
    source, number = _item(builder)
    if choices.chance(0.12):
        write(builder, source)
    while choices.chance(0.3):
        number = _scalar_arithmetic(builder, number)
    if choices.chance(0.93):
        op = pick_op(builder, _WITH_NUMBERS)
        spelling, x = choices.pick(op.spellings), builder.tensor(op.dtypes)
        swap = spelling.startswith("operator.") and choices.chance(0.25)
        builder.emit(spelling, (number, x) if swap else (x, number), total=True)


def assertion(builder: Builder) -> None:
    """A side effect that no result depends on."""
    condition = builder.new_input("bool", (), [True])
    builder.emit("torch._assert_async", (condition, "must hold"), total=True)


def vector_kernel(builder: Builder) -> None:
    """Ops on a few full vectors. A CPU has other code for each dtype, and the narrow ones get little use."""
    choices = builder.choices
    x = builder.new_input(builder.any_dtype(), vectorised(choices, builder.shape(range(1, 3))))
    for _ in range(3):
        with contextlib.suppress(Rejected):
            consume(builder, x, ("reduction", "reduction", "reduction", "arithmetic", "unary", "logic", "cast"))
