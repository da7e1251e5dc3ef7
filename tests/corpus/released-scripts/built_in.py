# value fault in remove-item at aten:
# output 0 is wrong
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import functools
import inspect
import sys
import traceback
from typing import Any

try:
    import torch
    import torch._dynamo
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_compiler
    from torch._inductor.virtualized import V

    from magi_fuzz.passes import BUILT_IN
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x):
    return -x


def example_inputs():
    x = torch.tensor([1.0, 2.0])
    return (x,)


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
    return result if isinstance(result, torch.fx.GraphModule) else module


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

    return aot_autograd(fw_compiler=make_boxed_compiler(hook), keep_inference_input_mutations=True)


def observe(backend):
    def traced(function):
        return torch.compile(function, backend=backend, fullgraph=True)

    torch._dynamo.reset()
    function = traced(program) if backend else program
    inputs = example_inputs()
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple | list) else (outputs,)
    return outputs[0]


def agree(expected, actual):
    if type(expected) is not type(actual):
        return False
    if not isinstance(expected, torch.Tensor):
        expected, actual = (torch.tensor(v, dtype=type(v)) for v in (expected, actual))
    if expected.dtype != actual.dtype or expected.shape != actual.shape:
        return False
    same = (expected == actual) | (expected.isnan() & actual.isnan())
    return bool(same.all())


def main():
    try:
        torch._dynamo.config.capture_scalar_outputs = True
        torch._dynamo.config.capture_dynamic_output_shape_ops = True
        passes = [
            functools.partial(call_pass, BUILT_IN['remove-item'](), False),
        ]
        backend = backend_with(passes)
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
