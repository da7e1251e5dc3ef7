"""Ways to make a program reach a given ATen op or custom op."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Any

import torch

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs.basic import Motif
from magi_fuzz.generators.rare_ops import RARE_OPS
from magi_fuzz.generators.schemas import LEFT_ALONE, non_tensor_argument
from magi_fuzz.generators.table import OPS
from magi_fuzz.program.dtypes import DTYPES, FLOATS
from magi_fuzz.program.ops import spelling

_PUBLIC = {"": (torch, torch.nn.functional, torch.Tensor), "special": (torch.special,), "linalg": (torch.linalg,)}
# Parts of names. Their results are uninitialised, not unique or outside the tensor, or they trust their arguments.
_UNSAFE = re.compile(
    "empty|strided|unsafe|resize|native|cudnn|miopen|mkldnn|fbgemm|quantize|unpool|embedding_bag|ctc_loss|grid_sampler"
    "|_cell|sparse|pin_memory|backward|(^|_)(eig|svd|qr|lstsq|lu|ldl)"
)


def _is_public(name: str) -> bool:
    space, _, rest = name.partition("_")
    owners, name = (_PUBLIC[space], rest) if space and space in _PUBLIC else (_PUBLIC[""], name)
    return not name.startswith("_") and any(hasattr(owner, name) for owner in owners)


def _can_be_guessed(op: Any) -> bool:
    """An internal op relies on its caller, and may answer a guess with anything, or with a crash."""
    schema, name = op._schema, op._opname
    if schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
        return False
    if not all(any("Tensor" in str(each.type) for each in side) for side in (schema.arguments, schema.returns)):
        return False
    if op.namespace != "aten":
        return op.namespace not in ("prims", "prim", "quantized", "quantized_decomposed", "_quantized")
    return _is_public(name) and not _UNSAFE.search(name) and torch._C._dispatch_has_kernel(op.name())


def _operand(builder: Builder, name: str, x: Value) -> Value:
    choices = builder.choices
    if "mask" in name or "condition" in name:
        return builder.partner(x, ("bool",))
    if "ind" in name or (name == "target" and choices.chance(0.3)):
        shape = choices.pick((x.shape[:1], x.shape, (choices.between(1, 3),)))
        return builder.indices(shape, min(x.shape, default=1), unique=choices.chance(0.5))
    if choices.chance(0.5):
        return builder.partner(x)
    return builder.exactly(choices.pick((x.shape, x.shape, x.shape[-1:], x.shape[1:2], x.shape[::-1])), x.dtype)


def by_schema(op: Any, builder: Builder) -> None:
    """With arguments guessed from the schema, and about half of the optional ones. Eager refuses the wrong guesses."""
    choices = builder.choices
    x = builder.tensor(FLOATS if choices.chance(0.75) else DTYPES)
    if not x.real.numel():
        raise Rejected  # with nothing to compute, eager lets wrong guesses through
    unused, args, kwargs = [x], [], dict[str, Any]()
    for parameter in op._schema.arguments:
        kind, is_optional = str(parameter.type), parameter.has_default_value()
        if is_optional and (parameter.name in LEFT_ALONE or choices.chance(0.5)):
            continue
        value: Any
        if kind.startswith("Optional") and choices.chance(0.3):
            value = None
        elif "Tensor" in kind:
            is_first = unused and parameter.name != "condition"
            value = unused.pop() if is_first else _operand(builder, parameter.name, x)
            value = [value, _operand(builder, "", x)][: choices.between(1, 2)] if "List" in kind else value
        elif parameter.name in LEFT_ALONE:
            raise Rejected
        else:
            value = non_tensor_argument(builder, parameter, x)
        if is_optional or parameter.kwarg_only or kwargs:
            kwargs[parameter.name] = value
        else:
            args.append(value)
    builder.emit(str(spelling(op)), args, kwargs)


def _with_forward(op: Any) -> list[Any]:
    """A backward op is reached through its forward op, which alone gives it arguments that belong together."""
    name, is_backward, _ = op._opname.partition("_backward")
    packet = getattr(getattr(torch.ops, op.namespace), name, None) if is_backward else None
    return [op, *(getattr(packet, each) for each in packet.overloads())] if packet else [op]


def motifs_for(ops: Iterable[Any]) -> list[Motif]:
    """Those that may reach the ops: every row of the op table, and calls of the ops themselves."""
    guessed = dict.fromkeys(filter(_can_be_guessed, (each for op in ops for each in _with_forward(op))))
    rows = [functools.partial(row.emit, in_place=not row.spellings) for row in (*OPS, *RARE_OPS)]
    return [*rows, *(functools.partial(by_schema, op) for op in guessed)]
