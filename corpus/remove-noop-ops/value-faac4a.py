# value fault in torch._inductor.fx_passes.post_grad:remove_noop_ops at aten:
# output 0 is 2.0, expected 1.0
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import importlib.util
import operator
import sys
import traceback
from pathlib import Path

try:
    import torch
    import torch._dynamo
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_compiler
    from torch._inductor.virtualized import V
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x):
    c = x.clone().view(1).clone()
    x.add_(1)
    return c


def example_inputs():
    x = torch.tensor(1.0)
    return (x,)


def load(source, attribute, folders):
    here = Path(__file__).resolve().parent
    for folder in folders:
        sys.path.insert(0, str(here / folder))
    if not source.endswith(".py"):
        return operator.attrgetter(attribute)(importlib.import_module(source))
    spec = importlib.util.spec_from_file_location("under_test", here / source)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return operator.attrgetter(attribute)(module)


def apply(passes, module):
    for function, takes_module in passes:
        with V.set_fake_mode(torch._guards.TracingContext.get().fake_mode):
            result = function(module if takes_module else module.graph)
        if isinstance(result, torch.fx.Graph):
            module.graph = result
        elif isinstance(result, torch.fx.GraphModule):
            module = result
    module.graph.lint()
    module.recompile()
    return module


def backend_with(passes):
    def hook(module, example_inputs):
        module = apply(passes, module)
        return module.forward

    return aot_autograd(fw_compiler=make_boxed_compiler(hook), keep_inference_input_mutations=True)


def observe(backend):
    torch._dynamo.reset()
    function = torch.compile(program, backend=backend, fullgraph=True, dynamic=False) if backend else program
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
        passes = [(load('torch._inductor.fx_passes.post_grad', 'remove_noop_ops', ['../..']), False)]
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
