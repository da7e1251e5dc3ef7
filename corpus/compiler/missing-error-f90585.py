# missing-error fault in torch.compile:
# the call returns, although eager raises RuntimeError: source tensor shape must match self tensor shape, excluding th
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import os
import subprocess
import sys
import traceback

try:
    import torch
    import torch._dynamo
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x, y, z):
    return x.index_add(0, y, z)


def example_inputs():
    x = torch.tensor([1.0])
    y = torch.tensor(0)
    z = torch.tensor(1.0)
    return (x, y, z)


def require_error(call):
    try:
        call()
    except Exception as error:
        return error
    raise AssertionError("the program no longer raises by itself")


def compare(before, after):
    return f"the call returns, where it should raise {before!r}"


def main():
    try:
        compiler = torch._dynamo.lookup_backend('inductor')
        torch.compile(torch.neg)(torch.ones(1, device='cpu'))  # whether Inductor works here at all
        expected = require_error(lambda: observe(None))
    except (Exception, SystemExit):
        traceback.print_exc()
        return 2
    try:
        fault = compare(expected, observe(compiler))
    except (Exception, SystemExit):
        traceback.print_exc()
        fault = None
    print(f"The fault is there: {fault}" if fault else "The fault is gone.")
    return 1 if fault else 0


def observe(backend):
    """Calls the program through this torch.compile backend, or with None as it is."""

    def wrap(function):
        torch._dynamo.reset()
        return trace(function, backend, dynamic=False, whole=False) if backend else function

    function = wrap(program)
    inputs = example_inputs()
    outputs = outputs_of(function(*inputs))
    return inputs, outputs


def compile_function(function, backend, dynamic, fullgraph=True):
    compiled = torch.compile(function, backend=backend, fullgraph=fullgraph, dynamic=dynamic)

    def call(*arguments):
        with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
            return compiled(*arguments)

    return call


def trace(function, backend, dynamic, whole):
    # By default, a size or a number becomes symbolic once a later call changes it.
    return compile_function(function, backend, dynamic or None, fullgraph=not whole)


def outputs_of(returned):
    return returned if isinstance(returned, tuple | list) else () if returned is None else (returned,)


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # it sets the order of sets
        sys.exit(subprocess.call([sys.executable, __file__], env=os.environ | {"PYTHONHASHSEED": "0"}))
    sys.exit(main())
