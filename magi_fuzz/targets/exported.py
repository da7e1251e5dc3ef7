"""The ExportedProgram that a graph belongs to. Repro scripts copy these functions, so they need only torch."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import torch


def program_of(module: Any) -> Any:
    return getattr(module, "exported_program", lambda: None)()


def module_of(program: Any) -> Any:
    # Behind a function, so that a pass which copies the module does not copy the program.
    program.graph_module.exported_program = lambda: program
    return program.graph_module


def in_place_of(module: Any, program: Any) -> Any:
    """The module, as the graph of a program like this one. As in ExecuTorch, its nodes keep their places."""

    def renamed(specs: Any, nodes: Any) -> Any:
        if len(specs) != len(nodes):
            return specs
        names = [getattr(node, "name", spec.arg.name) for spec, node in zip(specs, nodes, strict=True)]
        arguments = [dataclasses.replace(spec.arg, name=name) for spec, name in zip(specs, names, strict=True)]
        return [dataclasses.replace(spec, arg=each) for spec, each in zip(specs, arguments, strict=True)]

    program, signature = copy.copy(program), program.graph_signature
    inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
    specs = signature.input_specs
    # A pass may drop a weight that it no longer needs.
    kept = [spec for spec in specs if len(specs) == len(inputs) or spec.arg.name in {node.name for node in inputs}]
    outputs = torch.utils._pytree.tree_leaves([node.args for node in module.graph.nodes if node.op == "output"])
    program._graph_module = module
    program._graph_signature = type(signature)(renamed(kept, inputs), renamed(signature.output_specs, outputs))
    return module_of(program)
