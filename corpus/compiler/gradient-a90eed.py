# gradient fault in torch.compile:
# the gradient of y is 0.0, expected nan
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import sys
import traceback

try:
    import torch
    import torch._dynamo
    import torch.nn.functional as F
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x, y):
    return F.smooth_l1_loss(x, y)


def example_inputs():
    x = torch.tensor(1.0)
    y = torch.tensor(torch.nan).requires_grad_()
    return (x, y)


def observe(backend):
    def traced(function):
        return torch.compile(function, backend=backend, fullgraph=True)

    torch._dynamo.reset()
    function = traced(program) if backend else program
    inputs = example_inputs()
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple | list) else (outputs,)
    roots = [out for out in outputs if getattr(out, "requires_grad", False)]
    seeds = [(torch.arange(out.numel()) % 3 + 1).to(out).reshape(out.shape) for out in roots]
    torch.autograd.backward(roots, seeds)
    leaf = inputs[1]
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


def agree(expected, actual):
    if type(expected) is not type(actual):
        return False
    if expected.dtype != actual.dtype or expected.shape != actual.shape:
        return False
    same = (expected == actual) | (expected.isnan() & actual.isnan())
    return bool(same.all())


def main():
    try:
        torch._dynamo.config.capture_scalar_outputs = True
        torch._dynamo.config.capture_dynamic_output_shape_ops = True
        torch.compile(torch.neg)(torch.ones(1, device='cpu'))  # whether Inductor works here at all
        backend = torch._dynamo.lookup_backend('inductor')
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
