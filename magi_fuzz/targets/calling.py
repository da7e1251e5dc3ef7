"""The ways in which passes expect to be called. Repro scripts copy `call_pass` and `constructed`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphModulePass, CustomGraphPass
from torch._inductor.pattern_matcher import PatternMatcherPass
from torch.fx.passes.infra.pass_base import PassBase
from torch.fx.passes.infra.pass_manager import PassManager

from magi_fuzz.errors import UsageError
from magi_fuzz.targets.exported import in_place_of, module_of, program_of
from magi_fuzz.targets.ranges import range_for

_MODULE_PARAMETERS = ("gm", "graph_module", "module", "mod", "model")


class UnusableResult(Exception):
    pass


def is_program(parameter: inspect.Parameter) -> bool:
    names = ("exported_program", "edge_program", "ep")
    return parameter.name in names or bool(re.search(r"\bExportedProgram\b", str(parameter.annotation)))


def supplied(function: Any, given: int) -> dict[str, str]:
    """Which of its parameters, after so many, are filled in by name, and with what."""
    found = {}
    for parameter in list(inspect.signature(function).parameters.values())[given:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if is_program(parameter):
            found[parameter.name] = "program"
        elif re.search(r"(example|sample)_?(inputs|args)$|^inputs$", parameter.name):
            found[parameter.name] = "inputs"
        elif parameter.name == "is_inference":
            found[parameter.name] = "is_inference"
    return found


def arguments_for(function: Any, given: int, module: Any) -> dict[str, Any]:
    if not (wanted := supplied(function, given)):
        return {}
    inputs = module.graph.find_nodes(op="placeholder")
    values = [node.meta.get("val", node.meta.get("example_value")) for node in inputs]
    values = list(module.meta.get("example_inputs", values))
    trains = any(node.name.startswith(("primals", "tangents")) for node in inputs)
    is_inference = not trains and not any(getattr(value, "requires_grad", False) for value in values)
    known = {"program": program_of(module), "inputs": values, "is_inference": is_inference}
    return {name: known[what] for name, what in wanted.items() if known[what] is not None}


def constructed(make: Any, module: Any) -> Any:
    """A pass that is made anew for each ExportedProgram."""
    return make(**arguments_for(make, 0, module))


def holds_graph(value: Any, given: Any) -> bool:
    """Whether it may be, or hold, the work of a pass."""
    leaves = torch.utils._pytree.tree_leaves(value)
    kinds = torch.nn.Module | torch.fx.Graph | torch.export.ExportedProgram
    parts = [part for leaf in leaves for part in (leaf, *getattr(leaf, "__dict__", {}).values())]
    found: list[Any] = [leaf for leaf in leaves if inspect.isroutine(leaf)]
    found += [part for part in parts if isinstance(part, kinds)] if not isinstance(value, torch.fx.Node) else []
    return any(all(each is not old for old in given) for each in found)


def wrapped(result: Any, graph: Any) -> Any:
    """A GraphModule that calls a module which is none."""
    wrapper = torch.fx.Graph()
    inputs = tuple(map(wrapper.node_copy, graph.find_nodes(op="placeholder")))
    call: Any = torch.fx.Proxy(wrapper.call_module("result", inputs))
    returned = graph.output_node().args[0]
    is_many = isinstance(returned, tuple | list)
    wrapper.output(tuple(call[at].node for at in range(len(returned))) if is_many else call.node)
    return torch.fx.GraphModule({"result": result}, wrapper)


def call_pass(function: Any, takes: str, module: Any, *args: Any, **kwargs: Any) -> Any:
    graph, program = module.graph, program_of(module)
    if hasattr(function, "is_applicable_for_range"):
        if range_for(function, module) is None:
            return module
    elif hasattr(function, "is_applicable"):
        names = list(inspect.signature(function.is_applicable).parameters)
        if not function.is_applicable(*[None if name == "shape" else graph for name in names[:2]]):
            return module
    function = function if callable(function) else function.apply
    given = {"graph": graph, "module": module, "program": program}
    returned = function(given[takes], *args, **arguments_for(function, 1 + len(args), module) | kwargs)
    # A splitter gives the module and then its pieces, and a backend the module's `forward`.
    result = returned[0] if isinstance(returned, tuple) and returned else returned
    result = result.__self__ if inspect.ismethod(result) and result.__name__.endswith("forward") else result
    if not isinstance(result, torch.nn.Module | torch.export.ExportedProgram):
        result = getattr(result, "exported_program", None) or getattr(result, "graph_module", result)
    if isinstance(result, torch.export.ExportedProgram) and program is not None:
        return module_of(result)
    if isinstance(result, torch.fx.Graph):
        if result is not module.graph:
            module.graph = result
    elif isinstance(result, torch.nn.Module):
        module = result if isinstance(result, torch.fx.GraphModule) else wrapped(result, graph)
    elif holds_graph(returned, [*given.values(), module.graph, *module.modules()]):
        raise UnusableResult(type(returned).__name__)
    elif takes == "program":
        return module_of(program)
    is_unlifted = takes == "program" and module is not program.graph_module
    return module if program is None or is_unlifted else in_place_of(module, program)


def entry_point(name: str, function: Any) -> Callable[..., Any]:
    found: Callable[..., Any] | None = function if callable(function) else getattr(function, "apply", None)
    if not callable(found):
        raise UsageError(f"cannot load {name}: it is of type {type(function).__name__}, which cannot be called")
    return found


def takes_program(make: Any) -> bool:
    """Whether a class or a factory wants the ExportedProgram."""
    try:
        return "program" in supplied(make, 0).values()
    except (TypeError, ValueError):
        return False


def first_parameter(name: str, function: Any, args: Any, kwargs: Any) -> inspect.Parameter:
    """Raises UsageError if the pass needs more than a graph and these arguments."""
    try:
        signature = inspect.signature(entry := entry_point(name, function))
        signature.bind(None, *args, **(supplied(entry, 1 + len(args)) | dict(kwargs)))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{name} cannot be called with just a graph ({error}); "
            "give the rest with magi_fuzz.Target(the_pass, args=..., kwargs=...)"
        ) from None
    return next(iter(signature.parameters.values()))


def what_it_takes(function: Any, first: inspect.Parameter) -> str | None:
    """None if nothing says whether the pass takes the graph, the module or the ExportedProgram."""
    annotation = "" if first.annotation is first.empty else str(first.annotation)
    if "Module" in annotation:
        return "module"
    if is_program(first):
        return "program"
    if "Graph" in annotation or isinstance(function, CustomGraphPass | PatternMatcherPass):
        return "graph"
    if isinstance(function, PassBase | PassManager | CustomGraphModulePass) or first.name in _MODULE_PARAMETERS:
        return "module"
    return "graph" if first.name in ("graph", "g", "fx_graph") else None
