"""`torch.cond` and `torch.while_loop`, with blocks that any motif can fill."""

from __future__ import annotations

from collections.abc import Callable

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.program.checked import is_row_major
from magi_fuzz.program.steps import COND, WHILE_LOOP, Constant

# Adds a few steps to the block under construction.
Filler = Callable[[Builder], None]
_CONTIGUOUS = Constant("contiguous_format")


def _returnable(builder: Builder, x: Value) -> Value:
    if is_row_major(x.real) and builder.owns(x):
        return x
    return builder.compute("Tensor.clone", (x,), {"memory_format": _CONTIGUOUS}, total=True)


def _latest(builder: Builder) -> Value:
    own = [value for value in builder.tensors if builder.owns(value)]
    return own[-1] if own else builder.tensor()


def _result_like(builder: Builder, like: Value, base: Value | None = None) -> Value:
    """A result of this shape and dtype, to which the block's last value contributes."""
    latest = _latest(builder)
    if (latest.shape, latest.dtype) != (like.shape, like.dtype):
        total = builder.emit("Tensor.sum", (latest,), total=True) if latest.rank else latest
        if total.dtype != like.dtype:
            total = builder.emit("Tensor.to", (total, Constant(str(like.dtype))))
        latest = builder.emit("operator.add", (base or builder.exactly(like.shape, like.dtype), total), total=True)
    return _returnable(builder, latest)


def _predicate(builder: Builder) -> Value:
    x = builder.existing(lambda value: not value.real.requires_grad) if builder.choices.chance(0.3) else None
    if x is None:
        return builder.add_flag(builder.choices.chance(0.5))
    return builder.compute("operator.gt", (builder.emit("Tensor.sum", (x,), total=True), 0), total=True)


def cond(builder: Builder, fill: Filler) -> None:
    predicate = _predicate(builder)
    outer = builder.capturable()
    with builder.block(outer) as first:
        fill(builder)
        results = [_returnable(builder, _latest(builder))]
        if builder.choices.chance(0.15):
            results.append(builder.emit("Tensor.sum", (results[0],), total=True))
    with builder.block(outer) as second:
        if builder.choices.chance(0.5):
            fill(builder)
        others = [_result_like(builder, result) for result in results]
    branches = [first.returning(results, len(results) > 1), second.returning(others, len(results) > 1)]
    builder.emit(COND, (predicate, *builder.choices.shuffled(branches)))


def while_loop(builder: Builder, fill: Filler) -> None:
    start = builder.tensor()
    if start.real.requires_grad:
        raise Rejected
    start = (
        start if is_row_major(start.real) else builder.emit("Tensor.clone", (start,), {"memory_format": _CONTIGUOUS})
    )
    counter = builder.emit("torch.zeros", ((),), {"dtype": Constant("int64")}, total=True)
    builder.withdraw([counter])
    outer = builder.capturable(beside=start)
    with builder.block(outer, (counter, start)) as test:
        answer = builder.emit("operator.lt", (test.parameters[0], builder.choices.pick((2, 1, 3, 0))), total=True)
    with builder.block(outer, (counter, start)) as body:
        count, carried = body.parameters
        builder.withdraw([count])
        builder.focus = carried
        fill(builder)
        result = _result_like(builder, start, base=carried)
        count = builder.emit("operator.add", (count, 1), total=True)
    blocks = test.returning([answer], False), body.returning([count, result], True)
    trips, _ = builder.emit(WHILE_LOOP, (*blocks, (counter, start)))
    trips.uses += 1
    builder.withdraw([trips])
