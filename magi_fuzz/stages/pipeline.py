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

from magi_fuzz.program.snapshot import has_own_call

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


def rebuilt(module: Any, build: Any) -> Any:
    """The module and its subgraphs, each made anew by `build`."""
    copy = build(module)
    for name, child in copy.named_children():
        if isinstance(child, torch.fx.GraphModule):
            setattr(copy, name, rebuilt(child, build))
    return copy


# Repro scripts hold a copy of this function, so it needs only torch, `rebuilt` and `has_own_call`.
def afresh(backend: Any, always: bool = True) -> Any:
    """Compiles a graph as a program in its own right. Without `always`, only a module that does more than its graph."""

    def compile_afresh(module: Any, example_inputs: Any) -> Any:
        graphs = [each for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
        is_plain = not any(map(has_own_call, graphs))
        if is_plain and not always:
            return backend(module, example_inputs)
        for each in graphs:  # Dynamo does not trace a lazy module
            getattr(each, "real_recompile", int)()
        copy = rebuilt(module, lambda each: torch.fx.GraphModule(each, each.graph)) if is_plain else module
        inputs = copy.graph.find_nodes(op="placeholder")
        recorded = (node.meta.get("val", node.meta.get("example_value")) for node in inputs)
        dynamic = any(isinstance(value, torch.SymInt) and value.node.has_hint() for value in recorded)
        # Given the module itself in the middle of another compile, Dynamo would skip it and run it eagerly.
        compiled = torch.compile(lambda *inputs: copy(*inputs), backend=backend, fullgraph=is_plain, dynamic=dynamic)
        unprepared = [] if is_plain else [module]

        def run(*inputs: Any) -> Any:
            while unprepared:  # its first call may set it up, as a module with folded constants does
                unprepared.pop()(*[each.clone() if isinstance(each, torch.Tensor) else each for each in inputs])
            with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
                return compiled(*inputs)

        return run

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
