"""Inserts tensor ops into a graph, in the spelling of its stage and with their metadata."""

from collections.abc import Mapping
from typing import cast

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.node import Argument, Target

from magi_fuzz.passes import metadata

# Inductor lowers this one but not `aten._to_copy`, which it expects to have been decomposed.
_ATEN_CAST = torch.ops.prims.convert_element_type.default


def value_of(node: Node) -> FakeTensor:
    """The fake value of a node that is known to be a tensor."""
    return cast(FakeTensor, metadata.recorded_value(node))


class Builder:
    """Inserts nodes just before `origin`."""

    def __init__(self, origin: Node) -> None:
        self._origin = origin
        self._is_dynamo = metadata.is_dynamo_node(origin)

    def call(self, name: str, *args: Argument, value: FakeTensor, **kwargs: Argument) -> Node:
        """Insert `torch.<name>(*args, **kwargs)`, whose result is described by `value`."""
        op, target = self._spell(name, args, kwargs)
        with self._origin.graph.inserting_before(self._origin):
            node = self._origin.graph.create_node(op, target, args, kwargs)
        metadata.record(node, value, self._origin)
        return node

    def become(self, name: str, *args: Argument, **kwargs: Argument) -> None:
        """Turn `origin` into another call with the same result, keeping its users and metadata."""
        self._origin.op, self._origin.target = self._spell(name, args, kwargs)
        self._origin.args, self._origin.kwargs = args, kwargs

    def _spell(self, name: str, args: tuple[Argument, ...], kwargs: Mapping[str, Argument]) -> tuple[str, Target]:
        if self._is_dynamo:
            return ("call_method", name) if name in ("to", "view") else ("call_function", getattr(torch, name))
        if name == "to":
            return "call_function", _ATEN_CAST
        packet = getattr(torch.ops.aten, name)
        if "rounding_mode" in kwargs:
            return "call_function", packet.Tensor_mode
        if not hasattr(packet, "Tensor"):
            return "call_function", packet.default
        # As in traced graphs, arithmetic takes a literal in its Tensor overload and a comparison does not.
        takes_scalar = name not in ("add", "sub", "mul", "div") and not isinstance(args[1], Node)
        return "call_function", packet.Scalar if takes_scalar else packet.Tensor
