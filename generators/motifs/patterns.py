"""Turns the patterns that a pass has registered into steps."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import pattern_matcher as matcher

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.schemas import non_tensor_argument
from magi_fuzz.program import ops
from magi_fuzz.program.dtypes import FLOATS
from magi_fuzz.program.steps import Constant

_WRAPPERS = (torch.ops.higher_order.auto_functionalized, torch.ops.higher_order.auto_functionalized_v2)


class _Instance:
    """A pattern says nothing of shapes. With all sizes equal, nearly every op fits."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._choices = builder, builder.choices
        self._shape = (self._choices.pick((2, 4, 3)),) * self._choices.pick((2, 2, 2, 3, 4, 1))
        self._dtype = builder.dtype(FLOATS)
        self._made: dict[Any, Any] = {}

    def _hole(self, name: str, parameter: Any, first: Any) -> Any:
        kind = "Tensor" if parameter is None else str(parameter.type)
        if "Tensor" not in kind:
            x = first if isinstance(first, Value) else self._builder.new_input(self._dtype, self._shape)
            return (
                list(x.shape)
                if parameter.name in ("size", "shape")
                else non_tensor_argument(self._builder, parameter, x)
            )
        is_mask = parameter is not None and parameter.name in ("condition", "mask")
        as_number = 0.5 if "scale" in name or "eps" in name else 0.08
        if first is not None and not is_mask and self._choices.chance(as_number):
            return self._choices.pick((0.5, 2.0, 1.0))
        is_vector = self._choices.chance(0.5 if "weight" in name or "bias" in name else 0.05)
        shape = self._shape[-1:] if is_vector else self._shape
        tensor = self._builder.new_input("bool" if is_mask else self._dtype, shape)
        return [tensor] if "List" in kind else tensor

    def of(self, pattern: Any, parameter: Any = None, first: Any = None) -> Any:
        if isinstance(pattern, list | tuple):
            return [self.of(item) for item in pattern]
        if isinstance(pattern, torch.dtype | torch.memory_format):
            if (name := str(pattern).removeprefix("torch.")) not in Constant.names():
                raise Rejected
            return Constant(name)
        if isinstance(pattern, matcher.MultiOutputPattern):
            for output in filter(None, self.of(pattern.outputs)):
                output.returned = True
            return None
        if isinstance(pattern, matcher.ListOf):
            return [_Instance(self._builder).of(pattern.pattern) for _ in range(2)]
        if not isinstance(pattern, matcher.PatternExpr):
            return pattern if isinstance(pattern, int | float | str | None) else None
        name = getattr(pattern, "name", "")
        if (key := name or id(pattern)) not in self._made:
            self._made[key] = self._call(pattern) if hasattr(pattern, "fns") else self._hole(name, parameter, first)
        return self._made[key]

    def _call(self, pattern: Any) -> Any:
        target, args = self._choices.pick(pattern.fns), list(getattr(pattern, "args", (matcher.Arg(),)))
        kwargs = dict(getattr(pattern, "kwargs", {}))
        if target is operator.getitem and isinstance(parts := self.of(args[0]), list):
            return parts[args[1] if isinstance(args[1], int) and args[1] < len(parts) else 0]
        wrapped = target in _WRAPPERS
        target = args.pop(0) if wrapped else target
        schema = target._schema.arguments if isinstance(target, torch._ops.OpOverload) else []
        given: list[Any] = []
        for position, argument in enumerate(args):
            parameter = schema[position] if position < len(schema) else None
            given.append(self.of(argument, parameter, next(iter(given), None)))
        by_name = {parameter.name: parameter for parameter in schema}
        unsaid = ("device", "layout", "pin_memory")
        named = {k: self.of(v, by_name.get(k), next(iter(given), None)) for k, v in kwargs.items() if k not in unsaid}
        if target is torch.ops.prims.convert_element_type.default:
            return self._builder.emit("Tensor.to", [*given, *named.values()])
        op = f"Tensor.{target}" if isinstance(target, str) else ops.spelling(target)
        written = [each.name for each in schema if wrapped and each.alias_info and each.alias_info.is_write]
        if op is None or not all(isinstance(named.get(name), Value) for name in written):
            raise Rejected
        named |= {name: self._builder.emit("Tensor.clone", (named[name],)) for name in written}
        result = self._builder.emit(op, given, named)
        return [result, *(named[name] for name in written)] if wrapped else result


def registered_pattern(patterns: Sequence[Any], builder: Builder) -> None:
    try:
        _Instance(builder).of(builder.choices.pick(patterns))
    except (AttributeError, IndexError, TypeError) as misfit:  # a pattern can hold anything
        raise Rejected from misfit
