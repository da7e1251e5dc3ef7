"""The source for torch.compile itself: it aims at the compiler's own rewrites, and at what other fuzzers leave out."""

from __future__ import annotations

import itertools
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from magi_fuzz.backends import inductor_settings
from magi_fuzz.backends.backend import INDUCTOR, Part, PartKind
from magi_fuzz.backends.pattern_tables import inductor_patterns
from magi_fuzz.domains.tensor_programs.cutting import Windows, downsized, is_large
from magi_fuzz.generators.calls import with_more_calls, with_scalar_arguments
from magi_fuzz.generators.motifs import COMPILER_THEMES, PRODUCTION, SOLE_THEMES, TORCH_SAMPLE
from magi_fuzz.generators.motifs.training import TRAINING
from magi_fuzz.generators.near_valid import near_valid
from magi_fuzz.generators.programs import PATTERN, generate
from magi_fuzz.generators.resizing import with_other_sizes
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import COMPLEX, FLOATS
from magi_fuzz.search.guided import GuidedSource
from magi_fuzz.search.neighbourhoods import is_light
from magi_fuzz.search.opinfo import Samples
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.source import Candidate, Source
from magi_fuzz.search.themes import ALL, MIXED, choose_among
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.loading import Pass
from magi_fuzz.trial.subjects.users_backend import backend_dictionary
from magi_fuzz.trial.verdict import Outcome, Verdict
from magi_fuzz.tuning import TUNING

_NEED_SYMBOLS = ("size-query", "size-arithmetic", "size-formula", "layout-query")
# Of a model, so many steps are compiled at a time.
_COMPILED_WIDTH = 16


class CompilerSource(GuidedSource):
    def __init__(self, order: SearchOrder, passes: list[Pass], hints: Dictionary, root: Path) -> None:
        super().__init__(order, passes, backend_dictionary(order.backend, root), root)
        self._users_patterns = self._options.patterns
        self._options = replace(
            self._options, min_ops=2, max_ops=8, spare_ops=4, shared_inputs=False, hunting=True, patterns=()
        )
        self._samples = Samples([*self._options.dtypes, *COMPLEX])
        for windows in map(Windows, filter(is_large, self._given)):
            self._examples += [downsized(windows.part(window)) for window in windows.covering(_COMPILED_WIDTH)]
        self._waiting = itertools.chain(
            self._waiting, (each for each in self._given if is_large(each) and is_light(each))
        )
        has_inductor, is_cpp = self._backend.layer == INDUCTOR, self._backend.builds_cpp(order.device)
        self._patterns = inductor_patterns() if has_inductor else {}
        self._variations = inductor_settings.variations(is_cpp) if has_inductor else []

    def next(self, order: SearchOrder) -> Candidate:
        choices, program = self.choices, self._next_waiting()
        if program is None and self._examples and choices.chance(TUNING.compiler_example_share):
            program = self._varied(choices.pick(self._examples), dynamic=False)
        if (
            program is None
            and choices.chance(TUNING.compiler_near_miss_share)
            and (seed := self._seeds.to_climb_from())
        ):
            program = self._varied(seed.program, dynamic=False)
        # On a GPU, a kernel that rejects a value takes the process with it.
        may_be_rejected = program is None and order.device == "cpu" and choices.chance(TUNING.near_valid_share)
        if may_be_rejected and (rejected := self._rejected()):
            return Candidate(self._case(order, rejected))
        theme, program = (None, program) if program else self._themed(order)
        case = self._case(order, program if program in (*self._examples, *self._given) else self._with_calls(program))
        count = choices.pick((1, 2, 4)) if self._variations and choices.chance(TUNING.settings_share) else 0
        settings = dict(sorted(choices.pick(self._variations) for _ in range(count)))
        return Candidate(replace(case, torch_config={**case.torch_config, **settings}), theme, parent=program)

    def feedback(self, candidate: Candidate, verdict: Verdict, reached: Set[int]) -> None:
        """What is kept is the program as it was before it was given more calls."""
        theme, program = candidate.theme, candidate.parent
        rewrites = {part for part in verdict.parts if part.kind in (PartKind.PATTERN, PartKind.PASS)}
        if theme in self._patterns:
            Source.feedback(self, candidate, replace(verdict, fired=Part(PartKind.PATTERN, theme) in rewrites), reached)
        # Variations of a failing program would mostly fail in the same way.
        if program and verdict.outcome is Outcome.PASSED and not any(step.blocks for step in program.steps):
            is_new = self._seeds.note(program, reached, rewrites, fired=True, captured=False)
            self.discovered += [program] if is_new and theme else []
        self.has_fired = bool(self._seeds.kept)

    def _rejected(self) -> Program | None:
        choices = self.choices
        if choices.chance(0.3):
            return self._samples.rejected(choices)
        options = replace(self._options, min_ops=1, max_ops=1, theme=TORCH_SAMPLE if choices.chance(0.6) else None)
        # Tracing catches nearly every wrong shape, so wrong values get their chance first.
        programs = [generate(choices, replace(options, samples=self._samples)) for _ in range(4)]
        by_value = (near_valid(choices, each, options, only_values=True) for each in programs)
        return next(filter(None, by_value), None) or near_valid(choices, programs[0], options)

    def _themed(self, order: SearchOrder) -> tuple[str, Program]:
        choices, options = self.choices, self._options
        if self._patterns and choices.chance(TUNING.compiler_pattern_share):
            theme = choose_among(choices, self.themes, list(self._patterns))
            options = replace(options, theme=PATTERN, patterns=self._patterns[theme])
        elif self._users_patterns and choices.chance(TUNING.pattern_share):
            theme, options = PATTERN, replace(options, theme=PATTERN, patterns=self._users_patterns)
        elif self._promising and choices.chance(TUNING.promising_share):
            options = replace(options, theme=(theme := choices.pick(self._promising)))
        elif choices.chance(TUNING.torch_sample_share):
            options = replace(options, theme=(theme := TORCH_SAMPLE), samples=self._samples)
        elif choices.chance(TUNING.training_share):
            options = replace(options, theme=(theme := choices.pick(list(TRAINING))))
            options = replace(options, dtypes=tuple(FLOATS)) if choices.chance(0.8) else options
        else:
            theme = choices.pick(list(COMPILER_THEMES) if choices.chance(TUNING.compiler_theme_share) else ALL)
            options = replace(
                options, theme=None if theme == MIXED else theme, large=choices.chance(TUNING.compiler_large_share)
            )
        if theme not in TRAINING and choices.chance(TUNING.complex_share):
            options = replace(options, dtypes=(*COMPLEX, *COMPLEX, "float32", "float64", "int64", "bool"))
        if theme in PRODUCTION | SOLE_THEMES or options.patterns:
            dynamic = theme in SOLE_THEMES and choices.chance(TUNING.dynamic_share)
            options = replace(options, min_ops=1, max_ops=3, spare_ops=30, dynamic=dynamic)
        elif theme in _NEED_SYMBOLS or choices.chance(TUNING.dynamic_share):
            options = replace(options, max_ops=4, dynamic=True)
        elif choices.chance(TUNING.control_flow_share):
            options = replace(options, max_ops=5, spare_ops=16, control_flow=True)
        if self._backend.generator_options and choices.chance(TUNING.backend_options_share):
            options = replace(options, **self._backend.generator_options)
        return theme, generate(choices, options)

    def _with_calls(self, program: Program) -> Program:
        choices = self.choices
        if len(program.calls) > 1:
            return program
        if choices.chance(TUNING.scalar_share):
            program = with_scalar_arguments(choices, program)
            return replace(with_more_calls(choices, program), dynamic=program.dynamic or choices.chance(0.3))
        if choices.chance(TUNING.resized_share):
            return replace(with_other_sizes(choices, program), dynamic=program.dynamic)
        return with_more_calls(choices, program) if choices.chance(TUNING.repeated_share) else program
