# gradient fault in torch.compile:
# the gradient of z is nan, expected 0.0
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import os
import subprocess
import sys
import traceback

try:
    import torch
    import torch._dynamo
    from torch import Tensor
    from torch.utils._mode_utils import no_dispatch
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x, y, z):
    x.addcmul_(z, z)
    return y + 1


def example_inputs():
    x = torch.tensor(1.0)
    y = torch.tensor(1.0).requires_grad_()
    z = torch.tensor(torch.inf).requires_grad_()
    return (x, y, z)


def compare(before, after):
    expected, actual = (or_zeros(gradients[2], inputs[2]) for inputs, outputs, gradients in (before, after))
    print(f"expected: {expected!r}\nactual:   {actual!r}")
    return (
        type_change(expected, actual)
        or dtype_change(expected, actual)
        or shape_change(expected, actual)
        or gradient_change(expected, actual)
        or value_change(expected, actual, tolerance=0.0, element=())
    )


def type_change(expected, actual):
    wanted, got = ("Tensor" if isinstance(side, Tensor) else type(side).__name__ for side in (expected, actual))
    if wanted == got == "Tensor" and expected.device != actual.device:
        return f"is on {actual.device}, expected {expected.device}"
    return f"is of type {got}, expected {wanted}" if wanted != got else None


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


def dtype_change(expected, actual):
    differs = isinstance(expected, Tensor) and expected.dtype != actual.dtype
    return f"is {dtype_name(actual.dtype)}, expected {dtype_name(expected.dtype)}" if differs else None


def shape_change(expected, actual):
    differs = isinstance(expected, Tensor) and expected.shape != actual.shape
    return f"has shape {list(actual.shape)}, expected {list(expected.shape)}" if differs else None


def gradient_change(expected, actual):
    differs = not isinstance(actual, Tensor) or expected.shape != actual.shape or expected.dtype != actual.dtype
    return "has another shape or dtype" if differs else None


def same_values(left, right):
    return (left == right) | (left.isnan() & right.isnan())


def are_close(expected, actual, tolerance):
    # With no tolerance it is exact, also for integers that float64 cannot tell apart.
    return same_values(expected, actual) | (
        ((actual.double() - expected.double()).abs() <= tolerance) & (tolerance > 0)
    )


def as_tensor(value):
    """On the host. A complex number becomes a pair."""
    if not isinstance(value, Tensor):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    value = value.detach().cpu().resolve_conj().resolve_neg()
    return torch.view_as_real(value) if value.is_complex() else value


def value_change(expected, actual, tolerance=0.0, element=()):
    """With `element`, only there: rounding leaves the other elements freer."""
    actual = actual.to(expected.dtype) if isinstance(expected, Tensor) else actual
    is_close = are_close(as_tensor(expected)[element], as_tensor(actual)[element], tolerance).all()
    return None if is_close else "has other values"


def main():
    try:
        compiler = torch._dynamo.lookup_backend('aot_eager')
        expected = observe(None)
    except (Exception, SystemExit):
        traceback.print_exc()
        return 2
    try:
        fault = compare(expected, observe(compiler))
    except (Exception, SystemExit):
        fault = traceback.format_exc()
    print(f"The fault is there: {fault}" if fault else "The fault is gone.")
    return 1 if fault else 0


def observe(backend):
    """Calls the program through this torch.compile backend, or with None as it is."""

    def wrap(function):
        torch._dynamo.reset()
        return trace(function, backend, dynamic=False, whole=False) if backend else function

    function = wrap(program)
    inputs = example_inputs()
    leaves = leaves_of(inputs)
    outputs = outputs_of(function(*inputs))
    gradients = gradients_of(outputs, leaves, cotangent)
    return inputs, outputs, gradients


def compile_function(function, backend, dynamic, fullgraph=True):
    compiled = torch.compile(function, backend=backend, fullgraph=fullgraph, dynamic=dynamic)

    def call(*arguments):
        with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
            return compiled(*arguments)

    return call


def trace(function, backend, dynamic, whole):
    # By default, a size or a number becomes symbolic once a later call changes it.
    return compile_function(function, backend, dynamic or None, fullgraph=not whole)


def wants_gradient(value):
    return isinstance(value, torch.Tensor) and value.requires_grad


def leaves_of(inputs):
    """Asked before the call, which may change the answer."""
    return [each if wants_gradient(each) else None for each in inputs]


def outputs_of(returned):
    return returned if isinstance(returned, tuple | list) else () if returned is None else (returned,)


def cotangents(outputs, wanted, make):
    with no_dispatch():  # they are no part of the program that a mode is watching
        return [make(output, position) for position, output in enumerate(outputs) if wanted[position]]


def gradients_of(outputs, leaves, make):
    roots, sources = list(filter(wants_gradient, outputs)), [leaf for leaf in leaves if leaf is not None]
    if not (roots and sources):
        return [None] * len(leaves)
    seeds = cotangents(outputs, list(map(wants_gradient, outputs)), make)
    found = iter(torch.autograd.grad(roots, sources, seeds, allow_unused=True))
    return [None if leaf is None else next(found) for leaf in leaves]


def cotangent(output, position):
    """Exact in every dtype, never 0 or 1, with no period, and different in each element for each output."""
    values = torch.tensor([2, -3, 0.5, 4, 1.5, -2, 3, 6, -0.5, 2.5, 5, -1.5, 3.5])
    digit_sums = sum(torch.arange(output.numel()) // 13**place for place in range(7))
    return values[(digit_sums + 5 * position) % 13].to(output).reshape(output.shape)


def or_zeros(gradient, leaf):
    """Compilers give zeros where eager gives None."""
    return torch.zeros_like(leaf) if gradient is None else gradient


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # it sets the order of sets
        sys.exit(subprocess.call([sys.executable, __file__], env=os.environ | {"PYTHONHASHSEED": "0"}))
    sys.exit(main())
