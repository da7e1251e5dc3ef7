"""Op names to functions. A case file is untrusted, so only tensor operations resolve."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from magi_fuzz.errors import UsageError
from magi_fuzz.program import control
from magi_fuzz.program.printer import OPERATORS

# Dispatcher ops that reach outside their tensors.
_FORBIDDEN = frozenset({"from_file", "_print", "backward", "_backward"})
# Tensor operations that are written in Python or in the bindings, and so are not dispatcher ops.
_UNDISPATCHED = frozenset(
    {"tensor", "float", "double", "half", "bfloat16", "long", "int", "short", "char", "byte", "bool"}
    | {"softmin", "softsign", "tanhshrink", "normalize", "numel", "dim"}
)


@functools.cache
def _tensor_operations() -> frozenset[str]:
    names = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
    aten = {name.removeprefix("aten::") for name in names if name.startswith("aten::")}
    return frozenset(aten | _UNDISPATCHED) - _FORBIDDEN


@functools.cache
def resolve(op: str) -> Callable[..., Any]:
    """The function for `operator.add`, `torch.add`, `Tensor.add`, `F.relu` or `torch.ops.aten.add.Tensor`."""
    found: Any = None
    match op.split("."):
        case ["torch", "cond" | "while_loop" as name]:
            found = getattr(control, name)
        case ["Tensor", "shape"]:
            found = operator.attrgetter("shape")
        case ["operator", name] if name in OPERATORS:
            found = getattr(operator, name)
        case ["torch" | "Tensor" | "F" as owner, name] if name in _tensor_operations():
            found = getattr({"torch": torch, "Tensor": torch.Tensor, "F": torch.nn.functional}[owner], name, None)
        case ["torch", "ops", "aten", name, overload] if name in _tensor_operations():
            packet = getattr(torch.ops.aten, name, None)
            found = getattr(packet, overload) if packet and overload in packet.overloads() else None
    if not callable(found):
        raise UsageError(f"{op!r} is not a tensor operation in torch {torch.__version__}")
    function: Callable[..., Any] = found
    return function
