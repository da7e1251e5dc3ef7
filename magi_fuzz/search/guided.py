"""The source for FX passes: fresh programs aimed at the pass, and variations of those that got somewhere."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from magi_fuzz.assumptions import STATIC
from magi_fuzz.assumptions.checks import broken_by, custom_call_ranks
from magi_fuzz.backends.precision import settings_for
from magi_fuzz.backends.registry import EAGER, find_backend
from magi_fuzz.domains import domain_of
from magi_fuzz.domains.tensor_programs.cutting import is_large
from magi_fuzz.domains.tensor_programs.neighbours.values import with_other_floats
from magi_fuzz.domains.tensor_programs.rules import is_valid
from magi_fuzz.domains.tensor_programs.steps import without_unused_inputs
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.motifs import ENGINE_THEMES, LAYER_THEMES, PRODUCTION, SIZE_THEMES, TORCH_SAMPLE
from magi_fuzz.generators.near_valid import near_valid
from magi_fuzz.generators.programs import PATTERN, engine_themes, generate, keeping_to
from magi_fuzz.generators.resizing import with_other_sizes, with_tokens
from magi_fuzz.generators.variation import grow, vary
from magi_fuzz.program.checked import keeps_to
from magi_fuzz.program.data import Program
from magi_fuzz.search import themes
from magi_fuzz.search.aim import STRUCTURES, aimed, ops_without_rows, options_for, promising_at, reads_traced_sizes
from magi_fuzz.search.examples import load_examples
from magi_fuzz.search.neighbourhoods import Neighbourhoods
from magi_fuzz.search.opinfo import Samples
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.seeds import Seeds
from magi_fuzz.search.source import Candidate, Source
from magi_fuzz.search.sweeps import Sweeps
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.loading import Pass, references_of
from magi_fuzz.targets.op_contracts import OpContracts
from magi_fuzz.trial.contract import contract_of
from magi_fuzz.trial.verdict import Case, Verdict
from magi_fuzz.tuning import TUNING

_VARIATION_TRIES = 10
_DYNAMIC, _REJECTED = "dynamic variation", "rejected by eager"
# How often a captured program has symbolic sizes, and how often control flow.
_FORMS = {
    themes.ANY_CAPTURED: (0.65, 0.3),
    "size-query": (1.0, 0.15),
    "size-arithmetic": (1.0, 0.15),
    "data-dependent-size": (0.2, 0.15),
}
_OTHER_FORMS = (0.12, 0.12)
# What a direct graph with symbolic sizes cannot have.
_FOR_SYMBOLS: dict[str, Any] = {"item_dtypes": (), "gradients": False, "shared_inputs": False}
# Limits on tokens are nearly always powers of two.
_TOKEN_COUNTS = sorted({*range(1, 13), *(2**power + step for power in range(4, 14) for step in (0, 1, 2))})


class GuidedSource(Source):
    def __init__(self, order: SearchOrder, passes: list[Pass], dictionary: Dictionary, root: Path) -> None:
        super().__init__(order, passes, dictionary, root)
        self._backend = find_backend(order.backend, root)
        self._torch_config = settings_for(order.device)
        self._contract = contract = contract_of(passes, order.target.stage, order.scope)
        self._stage = stage = contract.stage
        self._always_captured = stage.capture_every == 1
        examples, self._imports = load_examples(order.target, order.examples, root)
        self._given = [domain_of(each).with_gradients(each, contract.gradients) for each in examples]
        self._op_contracts = OpContracts([op for each in passes for op in references_of(each.target)], self._given)
        ranks = frozenset(call for each in self._given for call in custom_call_ranks(each))
        self._scope = replace(order.scope, example_ranks=ranks)
        options = keeping_to(options_for(passes, dictionary, contract, self._given), contract.assumed, ranks)
        self._options = aimed(options, dictionary)
        self._themes = themes.DIRECT + (tuple(LAYER_THEMES) if stage.holds_weights else ())
        self._themes += tuple(engine_themes(options))
        self._promising = promising_at(stage, self._options, dictionary)
        self._has_samples = bool(named := ops_without_rows(dictionary))
        self._samples = Samples(self._options.dtypes, named)
        self._token_counts = [count for count in _TOKEN_COUNTS if all(each.applies_to(count) for each in passes)]
        self._has_range = any(each.has_range for each in passes) and bool(self._token_counts)
        unguarded = reads_traced_sizes(dictionary) or any(each.target.drops_guards for each in passes)
        self._symbolic_tries = TUNING.unguarded_symbolic_tries if unguarded else TUNING.symbolic_tries
        self._symbolic_tries *= TUNING.direct_symbolic_gain if stage.builds_symbols else 1
        # Those that are varied. A model's neighbourhoods join them as they are found.
        self._examples = [each for each in self._given if not is_large(each)]
        self._has_model = len(self._examples) < len(self._given)
        self._neighbourhoods = Neighbourhoods(list(filter(is_large, self._given)), self._examples.append)
        self._seeds, self._waited, self._writes_swept = Seeds(self.choices), 0, 0
        self._sweeps = Sweeps(self.choices, stage, dictionary, self._still_fits)
        self._twin = functools.partial(type(self), order, passes, dictionary, root)
        # Programs to try as they are, before any other.
        self._waiting: Iterator[Program] = iter([*self._examples, *filter(self._still_fits, order.remembered)])

    @property
    def examples(self) -> list[Program]:
        return self._given

    def unaided(self) -> Source | None:
        if not self._given:
            return None
        twin = self._twin()
        twin._examples, twin._has_model, twin._waiting = [], False, iter(())
        return twin

    def _still_fits(self, program: Program) -> bool:
        contract = self._contract
        is_within = domain_of(program).with_gradients(program, contract.gradients) == program
        is_within = is_within and (contract.training or not program.is_training)
        return is_within and is_valid(program) and self._is_within(program)

    def _is_within(self, program: Program, parent: Program | None = None) -> bool:
        contract = self._contract
        if contract.assumed and broken_by(program, self._scope.example_ranks, contract.assumed):
            return False
        return keeps_to(program, contract.dtypes, parent) and self._op_contracts.allow(program)

    def kept(self) -> tuple[Program, ...]:
        rarest = sorted(self._seeds.kept, key=lambda seed: (not seed.fired, seed.visits))
        return tuple(seed.program for seed in rarest if self._always_captured or not seed.captured)[:40]

    def _case(self, order: SearchOrder, program: Program) -> Case:
        imports = self._imports if self._imports and program.has_custom_ops else ()
        return Case(program, self._target(order), EAGER, order.device, self._torch_config, imports, scope=self._scope)

    def _is_due_for_capture(self) -> bool:
        return self.number % self._stage.capture_every == 0

    def _builds_symbols(self, order: SearchOrder) -> bool:
        return self._stage.builds_symbols and not (self._is_due_for_capture() or order.for_compiler)

    def _fresh(self, order: SearchOrder, theme: str, captured: bool) -> Program:
        choices = self.choices
        inner = themes.choose_among(choices, self.themes, self._themes) if theme == themes.ANY_CAPTURED else theme
        large = order.for_compiler and choices.chance(TUNING.compiled_large_share)
        options = replace(self._options, theme=None if inner == themes.MIXED else inner, large=large)
        if captured and self._builds_symbols(order):
            dynamic = choices.chance(_FORMS.get(theme, _OTHER_FORMS)[0])
            options = replace(options, dynamic=dynamic, max_ops=6, spare_ops=6, **_FOR_SYMBOLS)
        elif captured:
            dynamic, control_flow = map(choices.chance, _FORMS.get(theme, _OTHER_FORMS))
            control_flow = self._stage.generator_options.get("control_flow", control_flow)
            options = replace(options, dynamic=dynamic, control_flow=control_flow, spare_ops=16 * control_flow + 6)
            options = replace(options, modules=options.modules or TUNING.captured_module_share)
            if dynamic or control_flow or theme in SIZE_THEMES:  # tracing these costs some 30 ms an op
                options = replace(options, max_ops=6)
        else:
            options = replace(options, **self._stage.direct_options)
        if inner in STRUCTURES and not self.has_fired:  # many passes leave alone a graph that has a write anywhere
            options = replace(options, min_ops=2, max_ops=4, spare_ops=4)
        if inner in PRODUCTION | LAYER_THEMES | ENGINE_THEMES or inner == PATTERN:
            options = replace(options, min_ops=1, max_ops=4, spare_ops=40 if inner == PATTERN else 20)
        if inner == TORCH_SAMPLE:
            options = replace(options, min_ops=1, max_ops=3, spare_ops=20, samples=self._samples)
        if order.for_compiler and self._backend.generator_options and choices.chance(TUNING.backend_options_share):
            options = replace(options, **self._backend.generator_options)
        while not self._is_within(program := generate(choices, options)):
            pass
        return program

    def _varied(self, parent: Program, dynamic: bool, may_capture: bool = False) -> Program | None:
        choices, options = self.choices, replace(self._options, dynamic=dynamic)
        if dynamic and self._stage.builds_symbols:
            options = replace(options, **_FOR_SYMBOLS)
        if not (dynamic or self._always_captured):
            options = replace(options, **self._stage.direct_options)
            options = replace(options, writes=options.writes or may_capture or parent.mutates)
        for _ in range(_VARIATION_TRIES):
            if dynamic and not parent.dynamic and choices.chance(0.5):
                program: Program | None = with_other_sizes(choices, replace(parent, calls=parent.calls[-1:]))
            else:
                change = grow if not dynamic and choices.chance(0.1 if self.has_fired else 0.7) else vary
                program = change(choices, parent, options)
            # A capture with symbolic sizes is wasted on a program that runs at only one size.
            if program and len(program.calls) > dynamic and self._is_within(program, parent):
                alive = without_unused_inputs(program.without_dead_steps())
                return alive if alive.steps and choices.chance(0.85) else program
        return None

    def _wants_symbolic_sizes(self, parent: Program) -> bool:
        """They need a capture, so they come often at first, and go on coming if the pass fires on them."""
        if STATIC in self._contract.assumed:
            return False
        if parent.dynamic or self._always_captured:
            return self.choices.chance(0.95 if parent.dynamic else 0.1)
        tried, fired = self.themes.get(_DYNAMIC, (0, 0))
        share = 0.1 * (fired + 2) / (tried + 2) / (1 + (tried / self._symbolic_tries) ** 2)
        return self.choices.chance(max(0.005 if self._stage.builds_symbols else 0.001, share))

    def _climbing_share(self) -> float:
        ramp = min(max(self.number - TUNING.themes_first, 0) / (3 * TUNING.themes_first), 1)
        return ramp * (TUNING.climbing_share if self.has_fired else TUNING.idle_climbing_share)

    def _parent(self) -> tuple[Program, bool] | None:
        """A program to vary, and whether its variations are worth a capture."""
        choices, seeds = self.choices, self._seeds
        if self._examples and choices.chance(TUNING.example_share):
            return choices.pick(self._examples), True
        is_early = self.number < TUNING.themes_first * 2 and not self._always_captured
        if (
            choices.chance(TUNING.near_miss_share)
            and (program := seeds.that_fired())
            and not (is_early and program.dynamic)
        ):
            return program, program.dynamic or program.has_custom_ops
        if choices.chance(self._climbing_share()) and (seed := seeds.to_climb_from()):
            return seed.program, seed.captured
        return None

    def _choose_theme(self, order: SearchOrder) -> str:
        choices, is_due = self.choices, not self._always_captured and self._is_due_for_capture()
        if self._options.patterns and not is_due and choices.chance(TUNING.pattern_share):
            return PATTERN
        waited = TUNING.cases_before_samples if self.has_fired else TUNING.idle_cases_before_samples
        if (
            self._has_samples
            and (self.number > waited or TORCH_SAMPLE in self.themes)
            and choices.chance(TUNING.named_sample_share)
        ):
            return TORCH_SAMPLE
        if self._promising and not self.has_fired and not is_due and choices.chance(TUNING.promising_share):
            return choices.pick(self._promising)
        if self._always_captured:
            return themes.choose_among(choices, self.themes, (*self._themes, *SIZE_THEMES))
        capture = is_due or (order.for_compiler and choices.chance(TUNING.compiled_captured_share))
        # A dear stage's captures are dearer still, so direct graphs get longer to fire the pass.
        number = self.number // 4 if self._stage.holds_weights else self.number
        theme = themes.choose_theme(choices, self.themes, number, capture)
        is_redrawn = self._themes != themes.DIRECT and theme not in themes.CAPTURED
        return themes.choose_among(choices, self.themes, self._themes) if is_redrawn else theme

    def _next_waiting(self) -> Program | None:
        takes_offer = self.offered and self.number % TUNING.offer_every == 0
        return self.offered.pop() if takes_offer else next(self._waiting, None)

    def _next_part(self) -> Program | None:
        """Of a model."""
        is_due = self._has_model and (not self._examples or self.choices.chance(TUNING.cutting_share))
        return self._neighbourhoods.next() if is_due else None

    def _in_range(self, program: Program) -> Program:
        """Often with a number of tokens that the pass takes, and then mostly the least or the most."""
        counts, choices = self._token_counts, self.choices
        if not choices.chance(TUNING.ranged_share if counts[0] <= 4 else TUNING.ranged_share_if_needed):
            return program
        resized = with_tokens(
            choices, program, choices.pick((counts[0], *counts[:3], counts[-1], choices.pick(counts)))
        )
        return resized if resized and self._is_within(resized, program) else program

    def _with_rejected_value(self, order: SearchOrder) -> Program | None:
        """On a GPU, a kernel that rejects a value takes the process with it."""
        if self.number % TUNING.near_valid_every or order.device != "cpu" or self._contract.ranks > 1:
            return None
        choices = SeededChoices(f"{order.seed}/{self.number}")
        fired = [seed.program for seed in self._seeds.kept if seed.fired and not seed.program.has_custom_ops]
        return near_valid(choices, choices.pick(fired), self._options, only_values=True) if fired else None

    def next(self, order: SearchOrder) -> Candidate:
        if rejected := self._with_rejected_value(order):
            return Candidate(self._case(order, rejected), _REJECTED, is_captured=True)
        choices, program, parent, theme = self.choices, self._next_waiting(), None, None
        may_capture = program in self._examples
        if program is None and (program := self._next_part()):
            may_capture = True
        is_given = program is not None
        if not is_given and self._sweeps.to_watch and self.number % 4 == 0:
            return Candidate(self._case(order, self._sweeps.to_watch.popleft()), watch=self._sweeps.comparisons)
        if not is_given and (program := self._sweeps.next()) and program.mutates and self._stage.holds_weights:
            affordable = 1 + TUNING.write_capture_boost * self.number // self._stage.capture_every
            may_capture = self._writes_swept < min(affordable, TUNING.captured_writes)
            self._writes_swept += may_capture
        has_more_values = (program is not None and not is_given) or choices.chance(TUNING.more_values_share)
        is_varied = not (program or (order.for_compiler and choices.chance(TUNING.compiled_fresh_share)))
        if is_varied and (found := self._parent()):
            parent, may_capture = found
            may_capture |= self._stage.holds_weights and choices.chance(2 / self._stage.capture_every)
            dynamic = (self.has_fired or parent.dynamic) and self._wants_symbolic_sizes(parent)
            if dynamic and not may_capture and choices.chance(0.7):
                parent = self._seeds.for_symbolic_sizes() or parent
            program, theme = self._varied(parent, dynamic, may_capture), _DYNAMIC if dynamic else None
        if program is None:
            parent, theme = None, self._choose_theme(order)
            program = self._fresh(order, theme, theme in themes.CAPTURED or self._always_captured)
            is_stuck = not self.has_fired and self.number > TUNING.themes_first and theme in self._promising
            may_capture = program.has_custom_ops or (is_stuck and self.number % TUNING.stuck_capture_every == 0)
        program = self._in_range(program) if self._has_range and not is_given else program
        captured = self._always_captured or program.dynamic or theme in themes.CAPTURED
        may_be_direct = captured and self._builds_symbols(order)
        may_capture |= self._stage.captures_cheaply or (may_be_direct and choices.chance(TUNING.unbuilt_symbolic_share))
        candidate = Candidate(self._case(order, program), theme, parent, captured, may_capture, is_given, may_be_direct)
        if has_more_values and self.has_fired and not (captured or is_given):
            other = with_other_floats(program, choices)
            is_bounded = self._contract.assumed or program.has_custom_ops
            candidate.revalued = other if other and (not is_bounded or self._still_fits(other)) else None
        return candidate

    def feedback(self, candidate: Candidate, verdict: Verdict, reached: Set[int]) -> None:
        if candidate.theme == _REJECTED:
            return
        if candidate.watch is not None:
            self._sweeps.note_comparisons(candidate.case.program)
            return
        super().feedback(candidate, verdict, reached)
        self._neighbourhoods.note(candidate.case.program, verdict.fired)
        if is_large(candidate.case.program) and candidate.is_given:
            return
        has_new_code = not reached <= self._seeds.reached
        self._sweeps.note(candidate.case.program, verdict, has_new_code)
        if has_new_code and not candidate.is_captured:
            self._sweeps.watch(candidate.case.program)
        # Variations of a failing program would mostly fail in the same way.
        if verdict.failure is not None:
            return
        seeds, program, parent = self._seeds, candidate.case.program, candidate.parent
        captured = candidate.is_captured and not self._always_captured
        is_new = seeds.note(program, reached, verdict.call_features, verdict.fired, captured)
        if is_new and not (candidate.is_given or captured):
            self.discovered.append(program)
        if verdict.fired and not (captured and any(seed.fired and not seed.captured for seed in seeds.kept)):
            seeds.note_firing(program, parent)
        self._waited += candidate.is_given
        may_trim = not self.has_fired or self._waited < TUNING.free_trims + TUNING.trimming_share * self.number
        if parent is not None and may_trim and self._stage.cost <= TUNING.dearest_trimmed:
            # A seed is trimmed once it has been chosen, and so has proved rare.
            untrimmed = (each for each in seeds.kept if each.program is parent and not (each.trimmed or each.captured))
            if seed := next(untrimmed, None):
                self._waiting = seeds.trimming(seed)
