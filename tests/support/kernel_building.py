"""Small kernels by hand, and generated ones."""

from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.kernels.launches import generate_launch
from magi_fuzz.kir import Binary, Buffer, Const, ForLoop, Kernel, Launch, Load, Store, Var

X, Y = Buffer("x", "int32"), Buffer("y", "int32")
N, A, B, J, K = map(Var, "nabjk")


def value(given):
    return Const(given) if type(given) is int else given


def op(name, left, right):
    return Binary(name, value(left), value(right))


def load(buffer, index):
    return Load(buffer, value(index))


def store(index, stored, mask=None):
    return Store(Y, value(index), value(stored), mask)


def loop(stop, *body, var=J, start=0, step=1):
    return ForLoop(var, value(start), value(stop), list(body), step)


def kernel(*body):
    return Kernel((X, Y, N), 4, list(body))


def launch(*body, n=2, grid=(1,)):
    return Launch(kernel(*body), grid, {"x": (5, 6, 7, 8), "y": (0,) * 8, "n": n})


def lines(given):
    """The body as printed."""
    return [line[4:] for line in str(given).splitlines()[1:]]


def launches(count, seed, **options):
    choices = SeededChoices(seed)
    return [generate_launch(choices, **options) for _ in range(count)]
