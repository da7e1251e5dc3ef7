"""A launch of a `kir` kernel: compiled to a cubin, then interpreted."""

from typing import Any

from magi_fuzz.backends.triton_kernels import run_with
from magi_fuzz.kir.interpreter import Buffers
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.kir.nodes import Buffer, dtype_of

from . import cubin, interpreter

_TYPES = {"int32": "i32", "int64": "i64", "float32": "fp32"}


def run_launch(launch: Launch) -> Buffers:
    parameters = launch.kernel.parameters
    signature = {each.name: ("*" if isinstance(each, Buffer) else "") + _TYPES[dtype_of(each)] for each in parameters}
    # A real launch tells the compiler that torch's tensors are aligned, which lets it vectorise.
    aligned = {(at,): [["tt.divisibility", 16]] for at, each in enumerate(parameters) if isinstance(each, Buffer)}

    def start(function: Any, arguments: dict[str, Any]) -> None:
        cubin.build(function, {"signature": signature, "constants": {}, "configs": [aligned]}, {})
        x, y, z = (*launch.grid, 1, 1)[:3]
        interpreter.launch(function, (x, y, z), arguments, signature, {})

    return run_with(launch, "cpu", start)
