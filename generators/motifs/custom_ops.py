"""Calls of a user's own ops, with arguments guessed from their schemas. Eager refuses the wrong guesses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.near_misses import near_miss
from magi_fuzz.generators.samplers import NOT_0D
from magi_fuzz.generators.schemas import non_tensor_argument
from magi_fuzz.program.dtypes import DTYPES, FLOATS
from magi_fuzz.program.ops import spelling


def _read(builder: Builder, name: str, x: Value) -> Value:
    likely = x.shape[-1:] if "weight" in name or "bias" in name else (1,) if "scale" in name else x.shape
    others = (x.shape, x.shape[-1:], (1,), (), x.shape[-1:] * 2)
    return builder.exactly(likely if builder.choices.chance(0.7) else builder.choices.pick(others), x.dtype)


def _written(builder: Builder, x: Value) -> Value:
    if builder.choices.chance(0.4):
        return builder.exactly(x.shape, x.dtype)
    return builder.compute(builder.choices.pick(("torch.zeros_like", "Tensor.clone")), (x,), total=True)


def _as_called(builder: Builder, op: Any) -> Any:
    """Models mostly call the packet, `torch.ops.space.name`, and Dynamo's graph holds whichever was called."""
    siblings = [getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()]
    # With several overloads, only the overload says what a call writes to.
    is_clear = len(siblings) == 1 or not any(each._schema.is_mutable for each in siblings)
    return op.overloadpacket if is_clear and builder.choices.chance(0.5) else op


def custom_op(overloads: Sequence[Any], builder: Builder) -> None:
    op = builder.choices.pick(overloads)
    x = builder.tensor(FLOATS if builder.choices.chance(0.85) else DTYPES, NOT_0D)
    unused, written, args, kwargs = [x], [], [], {}
    for parameter in op._schema.arguments:
        kind = str(parameter.type)
        value: Any
        if "Tensor" not in kind:
            value = non_tensor_argument(builder, parameter, x)
        elif kind.startswith("Optional") and builder.choices.chance(0.4):
            value = None
        elif parameter.alias_info is not None and parameter.alias_info.is_write:
            written.append(value := _written(builder, x))
        else:
            value = unused.pop() if unused else _read(builder, parameter.name, x)
        value = [value] if "List[Tensor]" in kind and value is not None else value
        if parameter.kwarg_only:
            kwargs[parameter.name] = value
        else:
            args.append(value)
    if len(set(written)) < len(written) or any(args.count(each) > 1 for each in written):
        raise Rejected  # few kernels allow that
    builder.emit(str(spelling(_as_called(builder, op))), args, kwargs)
    for value in written:
        value.uses = 0  # it is a result now
    near_miss(builder, [x, *written], 0.2)
