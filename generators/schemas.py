"""Arguments that no sampler chooses, read from the op's own schema."""

from __future__ import annotations

import functools
from typing import Any

import torch

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.program.steps import MEMORY_FORMATS, Constant

WORDS = {
    "rounding_mode": ("floor", "trunc"),
    "approximate": ("tanh", "none"),
    "reduce": ("sum", "amax", "amin", "prod"),
    "reduce_op": ("sum", "max", "avg", "min"),
    "mode": ("constant", "reflect", "replicate"),
    "padding": ("same", "valid"),
}
_FORMATS = tuple(map(Constant, MEMORY_FORMATS))
# They place a tensor, or leave a result random or unordered.
LEFT_ALONE = frozenset(
    {"device", "layout", "pin_memory", "non_blocking", "generator", "implicit", "sparse", "sparse_grad"}
    | {"stable", "sorted", "train", "training", "dropout_p", "cudnn_enable", "half_to_float", "unsafe"}
)


def non_tensor_argument(builder: Builder, parameter: Any, x: Value) -> Any:
    """A value for a parameter that is no tensor, in a call on `x`."""
    choices, name, kind = builder.choices, parameter.name, str(parameter.real_type)
    if "ScalarType" in kind:
        return Constant(builder.any_dtype())
    if "MemoryFormat" in kind:
        return choices.pick(_FORMATS)
    if "bool" in kind:
        return choices.chance(0.5 if parameter.default_value is None else 0.2 if parameter.default_value else 0.8)
    if "str" in kind and name in WORDS:
        return choices.pick(WORDS[name])
    if "float" in kind:
        return choices.pick((1e-6, 1e-5, 1e-3, 0.25) if "eps" in name else (1.0, 0.5, 2.0))
    if "number" in kind:
        return choices.pick((2, -1, 0, 3, 0.5, 1))
    if "int" in kind.lower():
        number = choices.between(-max(x.rank, 1), max(x.rank, 1) - 1) if "dim" in name else choices.pick((1, 2, 0))
        return [number] if "List" in kind else number
    if parameter.has_default_value() or kind.startswith("Optional"):
        return parameter.default_value
    raise Rejected


@functools.cache
def optional_parameters(name: str) -> list[Any]:
    """Of every overload of the ATen op with this name."""
    packet = getattr(torch.ops.aten, name, None)
    schemas = [getattr(packet, overload)._schema for overload in packet.overloads()] if packet else []
    found = {
        parameter.name: parameter
        for schema in schemas
        for parameter in schema.arguments
        if (parameter.has_default_value() or parameter.kwarg_only) and not parameter.is_out
    }
    return [parameter for key, parameter in found.items() if key not in LEFT_ALONE]
