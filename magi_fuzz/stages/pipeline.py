"""The real `torch.compile`, set up as every stage needs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch._dynamo
from torch._dynamo import exc
from torch._subclasses import fake_tensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

Compiler = Callable[[GraphModule, Sequence[Any]], Callable[..., Any]]

_REFUSALS = (
    exc.Unsupported,
    exc.UserError,
    exc.UncapturedHigherOrderOpError,
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)
# AOTAutograd and `cond` state their limits in plain errors.
_STATED_LIMITS = (
    "the two branches' output",
    "merging two branches' output",
    "does not yet handle",
    "do not support this",
    "not currently supported",
    "currently unsupported",
    "this is banned",
)


def compile_function(
    function: Callable[..., Any], backend: Compiler, dynamic: bool | None, fullgraph: bool = True
) -> Callable[..., Any]:
    compiled = torch.compile(function, backend=backend, fullgraph=fullgraph, dynamic=dynamic)

    def call(*arguments: Any) -> Any:
        with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
            return compiled(*arguments)

    return call


def rebuilt(module: GraphModule, build: Callable[[GraphModule], GraphModule]) -> GraphModule:
    """The module and its subgraphs, each made anew by `build`."""
    copy = build(module)
    for name, child in copy.named_children():
        if isinstance(child, GraphModule):
            setattr(copy, name, rebuilt(child, build))
    return copy


def afresh(backend: Compiler) -> Compiler:
    """Compiles a graph as a program in its own right."""

    def compile_afresh(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        copy = rebuilt(module, lambda each: GraphModule(each, each.graph))  # Dynamo does not trace a lazy module
        inputs = copy.graph.find_nodes(op="placeholder")
        recorded = (node.meta.get("val", node.meta.get("example_value")) for node in inputs)
        dynamic = any(isinstance(value, torch.SymInt) and value.node.has_hint() for value in recorded)
        # Given the module itself in the middle of another compile, Dynamo would skip it and run it eagerly.
        return compile_function(lambda *arguments: copy(*arguments), backend, dynamic)

    return compile_afresh


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, then each that it wraps."""
    seen: list[BaseException] = []
    current: BaseException | None = error
    while current is not None and current not in seen:
        seen.append(current)
        yield current
        current = getattr(current, "inner_exception", None) or current.__cause__ or current.__context__


def is_refusal(error: BaseException) -> bool:
    """Whether torch said that it does not support the program, which is no fault."""
    return any(
        isinstance(cause, _REFUSALS) or any(limit in str(cause) for limit in _STATED_LIMITS) for cause in causes(error)
    )
