"""Launches of kernels in the kernel IR."""

from __future__ import annotations

import math
from collections.abc import Iterator

from magi_fuzz.domains.domain import MOST_ELEMENTS, Domain, shortened
from magi_fuzz.domains.kernels.reductions import RULES
from magi_fuzz.kir import from_json, to_json
from magi_fuzz.kir.kernel import Launch, argument_lines
from magi_fuzz.kir.traversal import node_names, statements


class Kernels(Domain[Launch]):
    holds, key, stage, template = Launch, "kernel", "kernel", "kernel.py.jinja"
    artifact, compiler = "kernels", "Triton"
    rules = RULES
    encode, decode = staticmethod(to_json), staticmethod(from_json)

    def lines(self, program: Launch, device: str) -> list[str]:
        return [str(program.kernel), *shortened(argument_lines(program))]

    def op_names(self, program: Launch) -> frozenset[str]:
        return node_names(program.kernel)

    def size(self, program: Launch) -> int:
        return len(list(statements(program.kernel.body)))

    def extents(self, program: Launch) -> Iterator[tuple[int, int, str]]:
        yield math.prod(program.grid) * program.kernel.block, MOST_ELEMENTS, "lanes in its grid"

    def graph_caption(self, program: Launch, number: int) -> str:
        return "Kernel"
