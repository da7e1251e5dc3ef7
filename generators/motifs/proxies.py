"""Lets a motif be written as the formula that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from magi_fuzz.generators.builder import Builder, Value
from magi_fuzz.program.steps import map_leaves

_SWAPPED = 0.15


def call(builder: Builder, op: str, *args: Any, **kwargs: Any) -> Any:
    def unwrapped(argument: Any) -> Any:
        return map_leaves(argument, lambda leaf: leaf.value if isinstance(leaf, Proxy) else leaf)

    result = builder.emit(op, unwrapped(args), {key: unwrapped(value) for key, value in kwargs.items()})
    return [Proxy(builder, part) for part in result] if isinstance(result, list) else Proxy(builder, result)


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: Proxy, *other: Any) -> Any:
        swap = reflected != (name in ("add", "mul") and self.builder.choices.chance(_SWAPPED))
        return call(self.builder, f"operator.{name}", *((*other, self) if swap else (self, *other)))

    return apply


class Proxy:
    """Each operator or method emits a step. Sums and products sometimes come the other way round."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value, self.shape = builder, value, value.shape

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: call(self.builder, f"Tensor.{name}", self, *args, **kwargs)

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "truediv"))
    __rtruediv__ = _operator("truediv", reflected=True)
    __matmul__, __pow__, __neg__, __gt__, __getitem__ = map(_operator, ("matmul", "pow", "neg", "gt", "getitem"))
