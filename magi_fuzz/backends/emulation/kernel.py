"""What the wrapper gets in place of Inductor's autotuner: one configuration, compiled to a cubin and interpreted."""

import math
from typing import Any

from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.runtime.errors import OutOfResources, PTXASError

from . import cubin, interpreter
from .errors import EmulationLimit

_FEW_PROGRAMS = 256
# Elements in a block. A sorting network is unrolled, and LLVM can take minutes over a large one.
_SMALL_SORT = 128


class EmulatedKernel:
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
