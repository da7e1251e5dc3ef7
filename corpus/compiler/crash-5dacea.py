# crash fault in torch.compile:
# torch.compile raises AssertionError: False != True
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import sys
import traceback

try:
    import torch
    import torch._dynamo
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x, y, z):
    y.add_(x)
    return z


def example_inputs():
    y_storage = torch.tensor([1.0])
    x = torch.tensor(1.0).requires_grad_()
    y = y_storage.as_strided((), ())
    z = y_storage.as_strided((), ())
    return (x, y, z)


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
    return outputs


def main():
    try:
        torch._dynamo.config.capture_scalar_outputs = True
        torch._dynamo.config.capture_dynamic_output_shape_ops = True
        backend = torch._dynamo.lookup_backend('aot_eager')
        observe(None)
    except Exception:
        traceback.print_exc()
        return 2
    try:
        observe(backend)
    except (Exception, SystemExit):
        traceback.print_exc()
        print("The fault is there.")
        return 1
    print("The fault is gone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
