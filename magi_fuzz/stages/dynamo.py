"""Stage `dynamo`: the graph that a `torch.compile` backend receives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import NUMBERS
from magi_fuzz.stages.direct.dynamo import META_KEY, dynamo_graphs
from magi_fuzz.stages.pipeline import Compiler
from magi_fuzz.stages.stage import DirectGraphs, Stage


class Dynamo(Stage):
    name = "dynamo"
    meta_key = META_KEY
    direct_options: ClassVar[Mapping[str, Any]] = {"item_dtypes": NUMBERS}
    capture_every, cost = 400, 4
    builds_symbols = True

    def build(self, program: Program, device: str) -> DirectGraphs:
        return dynamo_graphs(program, device)

    def hook(self, compiler: Compiler) -> Compiler:
        return compiler
