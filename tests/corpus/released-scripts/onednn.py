# value fault in torch.compile:
# output 0 is wrong
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import sys
import traceback

try:
    import torch
    import torch._dynamo

    from magi_fuzz.backends import torchscript
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x):
    return (x @ x).relu()


def example_inputs():
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    return (x,)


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
        torchscript.self_check()
        backend = torchscript.compile_graph
        expected = observe(None)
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
