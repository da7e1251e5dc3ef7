"""The sources for decomposition tables and for partitioners. Each narrows the source for FX passes."""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Hashable, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from magi_fuzz.generators.builder import Builder
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.motifs import SIZE_THEMES
from magi_fuzz.generators.motifs.basic import Motif, one_of
from magi_fuzz.generators.motifs.given_ops import motifs_for
from magi_fuzz.generators.programs import attempt, draw_style
from magi_fuzz.oracles.observation import observe, wants_gradient
from magi_fuzz.program import interpreter
from magi_fuzz.program.checked import keeps_to
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE
from magi_fuzz.program.tensors import materialise
from magi_fuzz.search.guided import GuidedSource
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.source import Candidate
from magi_fuzz.search.themes import MIXED
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.loading import Pass
from magi_fuzz.trial.subjects.tables import Decomposing
from magi_fuzz.trial.verdict import Verdict
from magi_fuzz.tuning import TUNING

_TRIES = 200
_MOST_STEPS = 6


class GradientSource(GuidedSource):
    """Throws away programs with no backward pass, since making one costs a hundredth of judging one."""

    def __init__(self, order: SearchOrder, passes: list[Pass], dictionary: Dictionary, root: Path) -> None:
        super().__init__(order, passes, dictionary, root)
        self._options = replace(self._options, min_ops=2, max_ops=TUNING.partitioned_ops)

    def next(self, order: SearchOrder) -> Candidate:
        is_static = self.number <= TUNING.partitioned_static_first
        for _ in range(_TRIES):
            program = (candidate := super().next(order)).case.program
            has_symbols = program.dynamic or candidate.theme in SIZE_THEMES
            if candidate.is_given or (not (is_static and has_symbols) and _has_backward(program)):
                break
        return candidate

    def feedback(self, candidate: Candidate, verdict: Verdict, reached: Set[int]) -> None:
        """Every program fires, and variations of one that could not be judged would mostly waste their captures."""
        if verdict.is_decided:
            super().feedback(candidate, verdict, reached)


def _run(program: Program) -> Any:
    return observe(lambda *inputs: interpreter.run(program, inputs), materialise(program.calls[-1]))


def _has_backward(program: Program) -> bool:
    with contextlib.suppress(Exception):
        return program.has_gradients and any(map(wants_gradient, _run(program).outputs))
    return False


class TableSource(GuidedSource):
    """Most cases are short programs around a key, and each key that can be reached is as likely as another."""

    def __init__(self, order: SearchOrder, passes: list[Pass], dictionary: Dictionary, root: Path) -> None:
        super().__init__(order, passes, dictionary, root)
        self._table = passes[0].function
        # For each entry, the motifs that reach it, and whether they need a backward pass for that.
        self._ways: dict[str, list[tuple[Motif, bool]]] = {}
        for motif in motifs_for(self._table.functional):
            self._learn(motif)
        self._names = sorted(self._ways)
        self._traced: set[Hashable] = set()
        self._to_trace: deque[tuple[Set[Hashable], Candidate]] = deque()

    def _program(self, choices: Any, motifs: list[Motif], gradients: bool) -> Program | None:
        style = draw_style(choices, self._options)
        if gradients and (floats := [each for each in self._options.dtypes if each in DIFFERENTIABLE]):
            main = style.main_dtype if style.main_dtype in floats else choices.pick(floats)
            style = replace(style, gradients=self._options.gradients, main_dtype=main)
        builder = Builder(choices, style, _MOST_STEPS)
        for motif in motifs:
            attempt(builder, motif)
        program = builder.finish() if builder.steps else None
        return program if program and keeps_to(program, self._contract.dtypes) else None

    def _learn(self, motif: Motif) -> None:
        """Runs it a few times, under a table whose entries only note that they were asked."""
        choices, reached = SeededChoices(0), dict[str, bool]()
        asked: list[Any] = []

        def note(op: Any, /, *args: Any, **kwargs: Any) -> Any:
            asked.append(op)
            return NotImplemented

        programs = filter(None, (self._program(choices, [motif], True) for _ in range(TUNING.table_probe_tries)))
        entries = self._table.through(note)
        for _, program in zip(range(TUNING.table_probes), programs, strict=False):
            inputs = materialise(program.calls[-1])
            with contextlib.suppress(Exception), Decomposing(entries, self._contract.stage).running():
                observe(functools.partial(_forward, program, asked), inputs)
            forward = asked.index(None) if None in asked else len(asked)
            for at, op in enumerate(asked):
                if op is not None:
                    name = self._table.names[op]
                    reached[name] = reached.get(name, True) and at > forward
            asked.clear()
        for name, needs_backward in reached.items():
            self._ways.setdefault(name, []).append((motif, needs_backward))

    def _aimed(self) -> Program | None:
        choices = self.choices
        ways = self._ways[choices.pick(self._names)]
        # A row that reaches a key only on its way back gives it less varied arguments than one that calls it.
        motif, needs_backward = choices.weighted(ways, [1 if backward else 8 for _, backward in ways])
        before = [one_of(choices.pick(("view", "unary", "arithmetic")))] if choices.chance(0.15) else []
        tries = (self._program(choices, [*before, motif], needs_backward) for _ in range(TUNING.table_probe_tries))
        return next(filter(None, tries), None)

    def next(self, order: SearchOrder) -> Candidate:
        if self.number % (self._contract.stage.capture_every // TUNING.table_capture_boost) == 1:
            while self._to_trace:
                names, candidate = self._to_trace.popleft()
                if not names <= self._traced:
                    self._traced |= names
                    return replace(candidate, is_captured=True, parent=None)
        is_due = self.number % self._contract.stage.capture_every == 0
        if self._names and not is_due and self.choices.chance(TUNING.table_key_share) and (program := self._aimed()):
            return Candidate(self._case(order, program), MIXED)
        return super().next(order)

    def feedback(self, candidate: Candidate, verdict: Verdict, reached: Set[int]) -> None:
        """An entry can work on real tensors and fail in tracing, so each is soon traced once."""
        super().feedback(candidate, verdict, reached)
        waiting = self._traced.union(*(names for names, _ in self._to_trace))
        if not candidate.is_captured and not verdict.call_features <= waiting:
            self._to_trace.append((verdict.call_features, candidate))


def _forward(program: Program, asked: list[Any], *inputs: Any) -> Any:
    outputs = interpreter.run(program, inputs)
    asked.append(None)
    return outputs
