"""What the wrapper gets in place of Inductor's autotuner: one configuration, compiled to a cubin and interpreted."""

import math
from typing import Any

from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.runtime.errors import OutOfResources, PTXASError

from . import cubin, interpreter
from .errors import EmulationLimit


class EmulatedKernel:
    def __init__(self, autotuner: Any) -> None:
        if not isinstance(autotuner, CachingAutotuner):
            raise EmulationLimit("the kernel is not one of Inductor's own")
        self._autotuner: Any = autotuner
        # Autotuning may pick any candidate. The one with the fewest programs is the quickest to interpret.
        *preferred, last = sorted(self._autotuner.configs, key=_elements_per_program, reverse=True)
        for config in preferred:
            try:
                self._compile(config)
                return
            except (OutOfResources, PTXASError):
                continue  # as Inductor does
        self._compile(last)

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
        interpreter.launch(
            function,
            grid,
            arguments=dict(zip(passed, arguments, strict=False)),
            signature=self._meta["signature"],
            constants=self._meta["constants"],
        )


def _elements_per_program(config: Any) -> int:
    return math.prod(config.kwargs.get(block, 1) for block in ("XBLOCK", "YBLOCK", "ZBLOCK"))
