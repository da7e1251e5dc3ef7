"""The ways in which passes expect to be called."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphModulePass, CustomGraphPass
from torch._inductor.pattern_matcher import PatternMatcherPass
from torch.fx.passes.infra.pass_base import PassBase
from torch.fx.passes.infra.pass_manager import PassManager

from magi_fuzz.errors import UsageError

_MODULE_PARAMETERS = ("gm", "graph_module", "module", "mod", "model")
# Parameters that `call_pass` fills in by name.
_SUPPLIED = ("is_inference", "example_inputs", "sample_inputs")


# Repro scripts hold a copy of this function, so it needs only torch and inspect.
def call_pass(function: Any, takes_module: bool, module: Any, *args: Any, **kwargs: Any) -> Any:
    graph = module.graph
    if hasattr(function, "is_applicable"):
        names = list(inspect.signature(function.is_applicable).parameters)
        if not function.is_applicable(*[None if name == "shape" else graph for name in names[:2]]):
            return module
    function = function if callable(function) else function.apply
    for name in list(inspect.signature(function).parameters)[1 + len(args) :]:
        inputs = graph.find_nodes(op="placeholder")
        values = [node.meta.get("val", node.meta.get("example_value")) for node in inputs]
        if name in ("example_inputs", "sample_inputs"):
            kwargs.setdefault(name, values)
        elif name == "is_inference":
            trains = any(node.name.startswith(("primals", "tangents")) for node in inputs)
            kwargs.setdefault(name, not trains and not any(getattr(v, "requires_grad", False) for v in values))
    result = function(module if takes_module else graph, *args, **kwargs)
    result = getattr(result, "graph_module", result)  # a PassResult
    result = result[0] if isinstance(result, tuple) and result else result
    if isinstance(result, torch.fx.Graph) and result is not module.graph:
        module.graph = result
    if isinstance(result, torch.nn.Module) and not isinstance(result, torch.fx.GraphModule):
        wrapper = torch.fx.Graph()
        inputs = tuple(map(wrapper.node_copy, graph.find_nodes(op="placeholder")))
        call: Any = torch.fx.Proxy(wrapper.call_module("result", inputs))
        returned = graph.output_node().args[0]
        is_many = isinstance(returned, tuple | list)
        wrapper.output(tuple(call[at].node for at in range(len(returned))) if is_many else call.node)
        return torch.fx.GraphModule({"result": result}, wrapper)
    return result if isinstance(result, torch.fx.GraphModule) else module


def entry_point(name: str, function: Any) -> Callable[..., Any]:
    found: Callable[..., Any] | None = function if callable(function) else getattr(function, "apply", None)
    if not callable(found):
        raise UsageError(f"cannot load {name}: it is of type {type(function).__name__}, which cannot be called")
    return found


def first_parameter(name: str, function: Any, args: Any, kwargs: Any) -> inspect.Parameter:
    """Raises UsageError if the pass needs more than a graph and these arguments."""
    try:
        signature = inspect.signature(entry_point(name, function))
        supplied = {key: None for key in list(signature.parameters)[1 + len(args) :] if key in _SUPPLIED}
        signature.bind(None, *args, **(supplied | dict(kwargs)))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{name} cannot be called with just a graph ({error}); "
            "give the rest with magi_fuzz.Target(the_pass, args=..., kwargs=...)"
        ) from None
    return next(iter(signature.parameters.values()))


def takes_module(function: Any, first: inspect.Parameter) -> bool | None:
    """None if nothing says whether the pass takes the module or its graph."""
    if first.annotation is not first.empty and "Graph" in str(first.annotation):
        return "GraphModule" in str(first.annotation)
    if isinstance(function, CustomGraphPass | PatternMatcherPass):
        return False
    if isinstance(function, PassBase | PassManager | CustomGraphModulePass) or first.name in _MODULE_PARAMETERS:
        return True
    return False if first.name in ("graph", "g", "fx_graph") else None
