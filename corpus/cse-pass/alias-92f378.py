# alias fault in examples/torch_passes.py:cse_pass at export:
# output 1 now shares storage with output 0
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import copy
import functools
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

try:
    import torch
    import torch._dynamo
    import torch._inductor.config
    import torch.nn.functional as F
    from torch._inductor.virtualized import V

    from magi_fuzz.targets.loading import as_pass
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x):
    return x.relu(), F.relu(x)


def example_inputs():
    x = torch.tensor(3.0)
    return (x,)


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


@functools.cache
def load_file(path):
    spec = importlib.util.spec_from_file_location("under_test" if path.stem in sys.modules else path.stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(source, folders):
    here = Path(__file__).resolve().parent
    for folder in folders:
        sys.path.insert(0, str(here / folder))
    return load_file(here / source) if source.endswith(".py") else importlib.import_module(source)


def apply(passes, module):
    for function in passes:
        with V.set_fake_mode(torch._guards.TracingContext.get().fake_mode):
            module = function(module)
    module.graph.lint()
    module.recompile()
    return module


def backend_with(passes):
    def rewrite(module):
        module = apply(passes, module)
        return module

    def hook(module, example_inputs):
        module = rewrite(module)
        return module.forward

    return hook


def observe(backend):
    def traced(function):
        return exporting(function, backend, False)

    torch._dynamo.reset()
    function = traced(program) if backend else program
    inputs = example_inputs()
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple | list) else (outputs,)
    storages = [t.untyped_storage()._cdata for t in (*inputs, *outputs) if isinstance(t, torch.Tensor) and t.numel()]
    return [storages.index(storage) for storage in storages]


def agree(expected, actual):
    return expected == actual


def main():
    try:
        torch._dynamo.config.capture_scalar_outputs = True
        torch._dynamo.config.capture_dynamic_output_shape_ops = True
        source_0 = load('../../examples/torch_passes.py', ['../..', '../../examples'])
        passes = [
            as_pass(source_0.cse_pass).with_neighbours,
        ]
        backend = backend_with(passes)
        torch._inductor.config.patch(source_0.cse_pass.inductor).__enter__()
        expected = observe(backend_with([]))
    except Exception:
        traceback.print_exc()
        return 2
    try:
        actual = observe(backend)
    except (Exception, SystemExit):
        traceback.print_exc()
        print("The fault is there.")
        return 1
    print(f"expected: {expected!r}\nactual:   {actual!r}")
    if not agree(expected, actual):
        print("The fault is there.")
        return 1
    print("The fault is gone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
