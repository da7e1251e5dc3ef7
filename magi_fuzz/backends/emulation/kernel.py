"""Kernels, each compiled to a cubin and then interpreted: Inductor's, and those of `kir`."""

import math
from typing import Any

from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.runtime.errors import OutOfResources, PTXASError

from magi_fuzz.backends.triton_kernels import run_with
from magi_fuzz.kir import Buffer, Launch
from magi_fuzz.kir.interpreter import Buffers
from magi_fuzz.kir.nodes import dtype_of

from . import cubin, interpreter
from .errors import EmulationLimit

_FEW_PROGRAMS = 256
# Elements in a block. A sorting network is unrolled, and LLVM can take minutes over a large one.
_SMALL_SORT = 128
_TYPES = {"int32": "i32", "int64": "i64", "float32": "fp32"}


class EmulatedKernel:
    """What the wrapper gets in place of Inductor's autotuner. It has one configuration."""

    def __init__(self, autotuner: Any) -> None:
        if not isinstance(autotuner, CachingAutotuner):
            raise EmulationLimit("the kernel is not one of Inductor's own")
        self._autotuner: Any = autotuner
        *preferred, last = sorted(self._autotuner.configs, key=self._cost)
        for config in preferred:
            try:
                self._compile(config)
                return
            except (OutOfResources, PTXASError):
                continue  # as Inductor does
        self._compile(last)

    def _cost(self, config: Any) -> tuple[int, float, bool, int]:
        """Autotuning may pick any candidate. Many programs are slow to interpret, and large blocks slow to compile."""
        hints = self._autotuner.size_hints or {}
        elements = math.prod(hints.get(axis, 1) for axis in "xyz")
        block = math.prod(config.kwargs.get(f"{axis}BLOCK", 1) for axis in "XYZ")
        is_large_sort = "sort_with_index" in self._autotuner.fn.src and block * hints.get("r0_", 1) > _SMALL_SORT
        # A block of one element would leave the masks untested.
        return block if is_large_sort else 0, max(elements / block, _FEW_PROGRAMS), block == 1, block

    def _compile(self, config: Any) -> None:
        self._config = config
        self._meta = self._autotuner._create_compile_meta(config)
        options = self._autotuner._create_compile_options(config, self._meta)
        cubin.build(self._autotuner.fn, self._meta, options)

    def run(self, *arguments: Any, stream: object = None, **keywords: Any) -> None:
        if keywords or self._meta.get("launch_cooperative_grid"):
            raise EmulationLimit("the kernel needs a kind of launch that the interpreter lacks")
        arguments, grid = self._autotuner._interpret_args_grid(arguments, self._config)
        function = self._autotuner.fn
        passed = [parameter.name for parameter in function.params if not parameter.is_constexpr]
        named = dict(zip(passed, arguments, strict=False))
        interpreter.launch(function, grid, named, self._meta["signature"], self._meta["constants"])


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
