"""Stage `export`: the functional graph of an `ExportedProgram`, as ExecuTorch and Torch-TensorRT start from."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

from magi_fuzz.stages.pipeline import Compiler
from magi_fuzz.stages.stage import Stage


# Repro scripts hold a copy of this function, so it needs only torch and copy.
def exporting(function: Any, compiler: Any, dynamic: bool) -> Any:
    """As `torch.compile` does, it exports on the first call, and again for a call that no earlier export accepts."""

    class Module(torch.nn.Module):
        def forward(self, *inputs: Any) -> Any:
            return function(*inputs)

    def export(inputs: Any) -> Any:
        sizes = [[torch.export.Dim.AUTO] * x.dim() if isinstance(x, torch.Tensor) else None for x in inputs]
        shapes = {"inputs": tuple(sizes)} if dynamic and inputs else None
        program = torch.export.export(Module(), copy.deepcopy(inputs), dynamic_shapes=shapes, strict=False)
        program = program.run_decompositions({})
        guarded, module = program.module() if dynamic else None, program.graph_module
        lifted = [program.constants[spec.target] for spec in program.graph_signature.input_specs if spec.target]
        fakes = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        with torch._guards.tracing(torch._guards.TracingContext(torch._guards.detect_fake_mode(fakes))):
            return program.graph_signature, guarded, lifted, compiler(module, fakes)

    def accepts(guarded: Any, inputs: Any) -> bool:
        try:
            guarded(*copy.deepcopy(inputs))
        except Exception:
            return False
        return True

    exports: dict[str, Any] = {}

    def call(*inputs: Any) -> Any:
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        sizes = [[min(size, 2) if dynamic else size for size in x.shape] for x in tensors]
        # An export assumes the layouts that it saw, and that a symbolic size is at least 2, but checks neither.
        key = str([sizes, *(x.is_contiguous() or x.stride() if isinstance(x, torch.Tensor) else x for x in inputs)])
        if key not in exports or (dynamic and not accepts(exports[key][1], inputs)):
            exports[key] = export(inputs)
        signature, _, lifted, run = exports[key]
        named, outputs = dict(zip(signature.user_inputs, inputs, strict=True)), []
        for spec, result in zip(signature.output_specs, run(*lifted, *inputs), strict=True):
            if spec.kind.name == "USER_INPUT_MUTATION":
                named[spec.target].copy_(result)
            elif spec.kind.name == "USER_OUTPUT":
                outputs.append(result)
        return tuple(outputs)

    return call


class Export(Stage):
    name = "export"
    trains = False
    compiles_afresh = True

    def hook(self, compiler: Compiler) -> Compiler:
        return compiler

    def trace(self, function: Callable[..., Any], backend: Compiler, dynamic: bool, whole: bool) -> Callable[..., Any]:
        exported: Callable[..., Any] = exporting(function, backend, dynamic)
        return exported
