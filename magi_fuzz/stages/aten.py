"""Stage `aten`: the functional graphs that AOTAutograd hands to a compiler."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_compiler

from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import INTEGERS
from magi_fuzz.stages.direct.functional import functional_graphs
from magi_fuzz.stages.direct.recorded_export import recorded_program
from magi_fuzz.stages.pipeline import Compiler
from magi_fuzz.stages.stage import DirectGraphs, Stage


class Aten(Stage):
    name = "aten"
    direct_options: ClassVar[Mapping[str, Any]] = {"item_dtypes": INTEGERS}
    capture_every, cost = 800, 4
    compiles_afresh = builds_symbols = True

    def build(self, program: Program, device: str) -> DirectGraphs:
        return functional_graphs(program, device)

    def in_aten(self, program: Program) -> Program | None:
        return recorded_program(program)

    def hook(self, compiler: Compiler) -> Compiler:
        backend: Compiler = aot_autograd(fw_compiler=make_boxed_compiler(compiler), keep_inference_input_mutations=True)
        return backend
