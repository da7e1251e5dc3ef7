"""The search with no pass: it aims at the compiler's own rewrites, and at what other fuzzers leave out."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from magi_fuzz.backends import inductor_settings, parts
from magi_fuzz.backends.pattern_tables import inductor_patterns
from magi_fuzz.generators.calls import with_more_calls, with_scalar_arguments
from magi_fuzz.generators.motifs import COMPILER_THEMES, PRODUCTION, SIZE_THEMES
from magi_fuzz.generators.programs import PATTERN, generate
from magi_fuzz.generators.resizing import with_other_sizes
from magi_fuzz.program.data import Program
from magi_fuzz.search.guided import GuidedSearch
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.search.themes import DIRECT_ARMS, MIXED, choose_among
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.tally import Tally
from magi_fuzz.trial.verdict import Case, Outcome, Verdict

# Of all cases: variations of an example, then of the rest those of a program that a rare rewrite fired on.
_EXAMPLE_SHARE, _NEAR_MISS_SHARE = 0.6, 0.25
# Of fresh programs: those from Inductor's patterns, then of the rest those with a theme meant for compilers.
_PATTERN_SHARE, _COMPILER_THEME_SHARE = 0.08, 0.55
# Symbols and further calls make a compile several times as slow.
_DYNAMIC_SHARE, _RESIZED_SHARE, _SCALAR_SHARE, _REPEATED_SHARE, _CONTROL_FLOW_SHARE = 0.06, 0.03, 0.1, 0.1, 0.02
_LARGE_SHARE, _SETTINGS_SHARE, _SUITED_SHARE = 0.15, 0.25, 0.8
_NEED_SYMBOLS = ("size-query", "size-arithmetic", "size-formula")
_ARMS = (*DIRECT_ARMS, *SIZE_THEMES)
_WITH_INDUCTOR = ("inductor", "emulated-gpu")


class CompilerSource(GuidedSearch):
    """It hands out cases for another worker to compile, and learns from their verdicts in its next order."""

    def __init__(self, order: SearchOrder, root: Path) -> None:
        super().__init__(order, Dictionary(), [], root)
        self._options = replace(self._options, min_ops=2, max_ops=8, spare_ops=4, shared_inputs=False, hunting=True)
        has_inductor = order.backend in _WITH_INDUCTOR
        self._patterns = inductor_patterns() if has_inductor else {}
        is_cpp = (order.backend, order.device) == ("inductor", "cpu")
        self._variations = inductor_settings.variations(is_cpp) if has_inductor else []
        # For each case handed out: its theme, and its program before it was given more calls.
        self._handed_out: list[tuple[str | None, Program]] = []

    def run(self, order: SearchOrder, judge: Judge) -> SearchResult:
        self._discovered = []
        for (arm, program), verdict in zip(self._handed_out, order.verdicts, strict=False):
            self._take_note(arm, program, verdict)
        self._offered.extend(order.offered)
        self._handed_out = [self._draw(order) for _ in range(order.cases)]
        cases = tuple(self._dressed(order, program) for _, program in self._handed_out)
        return SearchResult(
            Tally(), self._themes, to_screen=cases, kept=self._kept(), discovered=tuple(self._discovered)
        )

    def _take_note(self, arm: str | None, program: Program, verdict: Verdict) -> None:
        rewrites = {part for part in verdict.parts if part.startswith((parts.PATTERN, parts.PASS))}
        if arm in self._patterns:
            self._count(arm, replace(verdict, fired=f"{parts.PATTERN} {arm}" in rewrites))
        # Variations of a failing program would mostly fail in the same way.
        is_fit = verdict.outcome is Outcome.PASSED and not any(step.blocks for step in program.steps)
        if is_fit and self._seeds.note(program, set(), rewrites, fired=True, captured=False) and arm:
            self._discovered.append(program)
        self._has_fired = bool(self._seeds.kept)

    def _draw(self, order: SearchOrder) -> tuple[str | None, Program]:
        choices = self._choices
        self._number += 1
        program = self._next_waiting()
        if program is None and self._examples and choices.chance(_EXAMPLE_SHARE):
            program = self._varied(choices.pick(self._examples), dynamic=False)
        if program is None and choices.chance(_NEAR_MISS_SHARE) and (seed := self._seeds.to_climb_from()):
            program = self._varied(seed.program, dynamic=False)
        return (None, program) if program else self._themed(order)

    def _themed(self, order: SearchOrder) -> tuple[str, Program]:
        choices, options = self._choices, self._options
        if self._patterns and choices.chance(_PATTERN_SHARE):
            arm = choose_among(choices, self._themes, list(self._patterns))
            options = replace(options, theme=PATTERN, patterns=self._patterns[arm])
        else:
            arm = choices.pick(list(COMPILER_THEMES) if choices.chance(_COMPILER_THEME_SHARE) else _ARMS)
            options = replace(options, theme=None if arm == MIXED else arm, large=choices.chance(_LARGE_SHARE))
        if arm in PRODUCTION or options.patterns:
            options = replace(options, min_ops=1, max_ops=3, spare_ops=30)
        elif arm in _NEED_SYMBOLS or choices.chance(_DYNAMIC_SHARE):
            options = replace(options, max_ops=4, dynamic=True)
        elif choices.chance(_CONTROL_FLOW_SHARE):
            options = replace(options, max_ops=5, spare_ops=16, control_flow=True)
        if order.generator_options and choices.chance(_SUITED_SHARE):
            options = replace(options, **order.generator_options)
        return arm, generate(choices, options)

    def _with_calls(self, program: Program) -> Program:
        choices = self._choices
        if len(program.calls) > 1:
            return program
        if choices.chance(_SCALAR_SHARE):
            program = with_scalar_arguments(choices, program)
            return replace(with_more_calls(choices, program), dynamic=program.dynamic or choices.chance(0.3))
        if choices.chance(_RESIZED_SHARE):
            return replace(with_other_sizes(choices, program), dynamic=program.dynamic)
        return with_more_calls(choices, program) if choices.chance(_REPEATED_SHARE) else program

    def _dressed(self, order: SearchOrder, program: Program) -> Case:
        choices = self._choices
        case = self._case(order, program if program in self._examples else self._with_calls(program))
        count = choices.pick((1, 2, 4)) if self._variations and choices.chance(_SETTINGS_SHARE) else 0
        settings = dict(sorted(choices.pick(self._variations) for _ in range(count)))
        return replace(case, backend=order.backend, settings={**case.settings, **settings})
