"""Programs of tensor ops, as the generator makes them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from magi_fuzz.domains.domain import MOST_ELEMENTS, Domain, Gradients, Rules, Runnable, shortened
from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.domains.tensor_programs.features import needed_features, program_features
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import COMPLEX, QUANTISED
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.modules.source import ModuleSource, code_source, plain_inputs
from magi_fuzz.program.printer import function_source, input_lines
from magi_fuzz.program.steps import Constant

_MOST_CALLS = 1000


class TensorPrograms(Domain[Program]):
    holds, key, template = Program, "program", "program.py.jinja"
    has_general_features = True
    encode, decode = staticmethod(codec.encode), staticmethod(codec.decode)

    def lines(self, program: Program, device: str) -> list[str]:
        code = code_source(program, device).rstrip().replace("\n\n\n", "\n\n")
        lines = ["\n".join(shortened(code.splitlines())) if program.is_module else code]
        lines += [""] if plain_inputs(program.calls[0]) and not program.is_module else []
        if program.dynamic:
            lines.append("# compiled with dynamic=True")
        if any(step.op.startswith("torch.ops._c10d") for step in program.steps):
            lines.append("# on rank 0; rank r has x.roll(r) + r, unless x is replicated")
        for number, call in enumerate(program.calls, 1):
            lines += [f"# call {number}"] if len(program.calls) > 1 else []
            lines += shortened(input_lines(plain_inputs(call), device))
        return lines

    def op_names(self, program: Program) -> frozenset[str]:
        return frozenset(step.name for step in program.all_steps)

    def format(self, program: Program) -> int:
        leaves = (leaf for step in program.all_steps for leaf in step.leaves() if isinstance(leaf, Constant))
        dtypes = {spec.dtype for spec in program.tensor_inputs} | {leaf.name for leaf in leaves}
        if dtypes.intersection(COMPLEX) or any(step.is_wrapper or step.is_from_library for step in program.all_steps):
            return 5
        return 3 if program.is_module or dtypes.intersection(QUANTISED) else 1

    def size(self, program: Program) -> int:
        return len(program.all_steps)

    def extents(self, program: Program) -> Iterator[tuple[int, int, str]]:
        yield len(program.calls), _MOST_CALLS, "calls"
        elements = sum(max(spec.numel, spec.stored) for spec in program.tensor_inputs)
        yield min(elements, 10**30), MOST_ELEMENTS, "elements in its tensors"

    def function_text(self, program: Program) -> str:
        return ModuleSource(program).forward() if program.is_module else function_source(program)

    def inputs_in_order(self, program: Program) -> tuple[Sequence[str], Sequence[str]]:
        given = [name for name, spec in plain_inputs(program.calls[0]).items() if isinstance(spec, TensorInput)]
        used = dict.fromkeys([name for step in program.steps for name in step.reads] + list(program.outputs))
        return given, () if program.is_module else [name for name in used if name in given]

    def graph_caption(self, program: Program, number: int) -> str:
        return "Backward graph" if number and len(program.calls) == 1 else "Graph"

    def features(self, program: Program, settings: Collection[str]) -> frozenset[str]:
        return needed_features(program_features(program).union(settings))

    def mutates(self, program: Program) -> bool:
        return program.mutates

    def is_training(self, program: Program) -> bool:
        return program.is_training

    def has_custom_ops(self, program: Program) -> bool:
        return program.has_custom_ops

    def is_called_again(self, program: Program) -> bool:
        return len(program.calls) > 1

    def may_draw(self, program: Program) -> bool:
        return program.draws

    def has_symbols(self, program: Program) -> bool:
        return program.dynamic or any(
            step.name in ("nonzero", "masked_select", "size", "shape") for step in program.steps
        )

    def is_straight_line(self, program: Program) -> bool:
        return not any(step.blocks for step in program.steps)

    def up_to_call(self, program: Program, call: int) -> Program:
        return replace(program, calls=program.calls[: call + 1])

    def only_call(self, program: Program, call: int) -> Program | None:
        return replace(program, calls=(program.calls[call],)) if program.dynamic else None

    def with_gradients(self, program: Program, gradients: Gradients) -> Program:
        if gradients is Gradients.INPUTS_AND_WEIGHTS:
            return program
        return program.without_gradients(only_weights=gradients is Gradients.INPUTS)

    @cached_property
    def rules(self) -> Rules:
        from magi_fuzz.domains.tensor_programs.rules import RULES

        return RULES

    def load(self, program: Program, root: Path) -> None:
        from magi_fuzz.program.ops import check_ops

        check_ops(program.steps)

    def runnable(self, program: Program, device: str, root: Path, gradients: Gradients) -> Runnable:
        from magi_fuzz.domains.tensor_programs.running import Interpreted

        return Interpreted(program, device)

    def check_defined(self, program: Program, run: Callable[[], Sequence[Any]]) -> None:
        from magi_fuzz.program.checked import check_defined

        check_defined(program)
