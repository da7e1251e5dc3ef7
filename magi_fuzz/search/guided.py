"""The search for FX graphs: fresh programs aimed at the pass, and variations of those that got somewhere."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from magi_fuzz.backends.precision import settings_for
from magi_fuzz.domains.tensor_programs.rules import is_valid
from magi_fuzz.domains.tensor_programs.steps import without_unused_inputs
from magi_fuzz.generators.motifs import PRODUCTION, SIZE_THEMES
from magi_fuzz.generators.programs import PATTERN, Options, generate
from magi_fuzz.generators.resizing import with_other_sizes
from magi_fuzz.generators.variation import grow, vary
from magi_fuzz.program.checked import keeps_to
from magi_fuzz.program.data import Program
from magi_fuzz.search.aim import aimed, promising_themes, reads_traced_sizes
from magi_fuzz.search.examples import load_examples
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.search.scheduler import LARGE_SHARE, KernelSearch, Search
from magi_fuzz.search.seeds import Seeds
from magi_fuzz.search.themes import BORROWED, CAPTURED_ARMS, DIRECT_ARMS, MIXED, choose_among, choose_arm
from magi_fuzz.targets.dictionary import Dictionary, read_dictionary
from magi_fuzz.targets.loading import Pass, functions_of, load_pass, overloads
from magi_fuzz.trial.contract import contract_of
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import KERNEL, Case, Outcome, Verdict

# Of all cases: variations of an example, then of the rest those of a program that fired, then those of a seed.
_EXAMPLE_SHARE, _NEAR_MISS_SHARE, _CLIMBING_SHARE = 0.4, 0.5, 0.35
# The last of these while the pass has not fired, and how many cases come before any of a seed.
_IDLE_CLIMBING_SHARE, _THEMES_FIRST = 0.65, 80
# Of fresh programs, while the pass seldom fires: those from its patterns, and from the motifs that its ops suggest.
_PATTERN_SHARE, _PROMISING_SHARE = 0.4, 0.25
# Of the cases meant for the compiled lane. Beside a compile a capture is cheap.
_CAPTURED_SHARE = 0.25
_SUITED_SHARE = 0.8
# After this many variations with symbolic sizes they grow rare; later, if the pass can rely on a size without a guard.
_SYMBOLIC_TRIES, _UNGUARDED_TRIES = 4, 30
_VARIATION_TRIES = 10
# Once the pass fires, the cases that may go to shortening seeds: some at the start, and then a share.
_FREE_TRIMS, _TRIMMING_SHARE = 150, 0.02
# One case in this many may be a program that another search discovered.
_OFFER_EVERY, _MOST_OFFERS = 25, 100
_DYNAMIC = "dynamic variation"
# How often a captured program has symbolic sizes, and how often control flow.
_FORMS = {
    BORROWED: (0.65, 0.3),
    "size-query": (1.0, 0.15),
    "size-arithmetic": (1.0, 0.15),
    "data-dependent-size": (0.2, 0.15),
}
_OTHER_FORMS = (0.12, 0.12)


class GuidedSearch(Search):
    _ARMS = (*DIRECT_ARMS, *SIZE_THEMES)

    def __init__(self, order: SearchOrder, dictionary: Dictionary, passes: list[Pass], root: Path) -> None:
        super().__init__(order, dictionary)
        self._settings = settings_for(order.device)
        self._contract = contract = contract_of(passes, order.target.stage)
        self._always_captured = contract.stage.capture_every == 1
        custom_ops = tuple(op for each in passes for given in each.target.custom_ops for op in overloads(given))
        options = Options(
            3, 13, contract.dtypes, contract.gradients, shared_inputs=contract.stage.trains, custom_ops=custom_ops
        )
        self._options = aimed(options, dictionary)
        self._promising = promising_themes(self._options, dictionary)
        unguarded = reads_traced_sizes(dictionary) or any(each.target.drops_guards for each in passes)
        self._symbolic_tries = _UNGUARDED_TRIES if unguarded else _SYMBOLIC_TRIES
        examples, self._imports = load_examples(order.target, order.examples, root)
        self._examples = [each if contract.gradients else each.without_gradients() for each in examples]
        self._seeds, self._waited = Seeds(self._choices), 0
        # Programs to try as they are, before any other.
        self._waiting: Iterator[Program] = iter([*self._examples, *filter(self._still_fits, order.remembered)])
        self._offered: deque[Program] = deque(maxlen=_MOST_OFFERS)
        self._discovered: list[Program] = []

    def run(self, order: SearchOrder, judge: Judge) -> SearchResult:
        self._offered.extend(order.offered)
        self._discovered = []
        result = super().run(order, judge)
        return replace(result, discovered=tuple(self._discovered))

    def _still_fits(self, program: Program) -> bool:
        contract = self._contract
        return program.has_gradients <= contract.gradients and is_valid(program) and keeps_to(program, contract.dtypes)

    def _kept(self) -> tuple[Program, ...]:
        rarest = sorted(self._seeds.kept, key=lambda seed: (not seed.fired, seed.visits))
        return tuple(seed.program for seed in rarest if self._always_captured or not seed.captured)[:40]

    def _case(self, order: SearchOrder, program: Program) -> Case:
        imports = self._imports * program.has_custom_ops if self._imports else ()
        return Case(program, self._target(order), "eager", order.device, self._settings, imports)

    def _fresh(self, order: SearchOrder, arm: str, captured: bool) -> Program:
        choices = self._choices
        theme = choose_among(choices, self._themes, DIRECT_ARMS) if arm == BORROWED else arm
        large = order.for_compiler and choices.chance(LARGE_SHARE)
        options = replace(self._options, theme=None if theme == MIXED else theme, large=large)
        if captured:
            dynamic, control_flow = map(choices.chance, _FORMS.get(arm, _OTHER_FORMS))
            options = replace(options, dynamic=dynamic, control_flow=control_flow, spare_ops=16 * control_flow + 6)
            if dynamic or control_flow or arm in SIZE_THEMES:  # tracing these costs some 30 ms an op
                options = replace(options, max_ops=6)
        else:
            options = replace(options, item_dtypes=self._contract.stage.direct_item_dtypes)
        if theme in PRODUCTION or theme == PATTERN:
            options = replace(options, min_ops=1, max_ops=4, spare_ops=40 if theme == PATTERN else 20)
        if order.for_compiler and order.generator_options and choices.chance(_SUITED_SHARE):
            options = replace(options, **order.generator_options)
        while not keeps_to(program := generate(choices, options), self._contract.dtypes):
            pass
        return program

    def _varied(self, parent: Program, dynamic: bool) -> Program | None:
        choices, options = self._choices, replace(self._options, dynamic=dynamic)
        if not (dynamic or self._always_captured):
            options = replace(options, item_dtypes=self._contract.stage.direct_item_dtypes)
        for _ in range(_VARIATION_TRIES):
            if dynamic and not parent.dynamic and choices.chance(0.5):
                program: Program | None = with_other_sizes(choices, replace(parent, calls=parent.calls[-1:]))
            else:
                change = grow if not dynamic and choices.chance(0.1 if self._has_fired else 0.7) else vary
                program = change(choices, parent, options)
            # A capture with symbolic sizes is wasted on a program that runs at only one size.
            if program and len(program.calls) > dynamic and keeps_to(program, self._contract.dtypes, parent):
                alive = without_unused_inputs(program.without_dead_steps())
                return alive if alive.steps and choices.chance(0.85) else program
        return None

    def _wants_symbolic_sizes(self, parent: Program) -> bool:
        """They need a capture, so they come often at first, and go on coming if the pass fires on them."""
        if parent.dynamic or self._always_captured:
            return self._choices.chance(0.95 if parent.dynamic else 0.1)
        tried, fired = self._themes.get(_DYNAMIC, (0, 0))
        share = 0.1 * (fired + 2) / (tried + 2) / (1 + (tried / self._symbolic_tries) ** 2)
        return self._choices.chance(max(0.001, share))

    def _climbing_share(self) -> float:
        """Most passes fire on some theme, so those get the first cases."""
        ramp = min(max(self._number - _THEMES_FIRST, 0) / (3 * _THEMES_FIRST), 1)
        return ramp * (_CLIMBING_SHARE if self._has_fired else _IDLE_CLIMBING_SHARE)

    def _parent(self) -> tuple[Program, bool] | None:
        """A program to vary, and whether its variations are worth a capture."""
        choices, seeds = self._choices, self._seeds
        if self._examples and choices.chance(_EXAMPLE_SHARE):
            return choices.pick(self._examples), True
        is_early = self._number < _THEMES_FIRST * 2 and not self._always_captured
        if choices.chance(_NEAR_MISS_SHARE) and (program := seeds.that_fired()) and not (is_early and program.dynamic):
            return program, program.dynamic or program.has_custom_ops
        if choices.chance(self._climbing_share()) and (seed := seeds.to_climb_from()):
            return seed.program, seed.captured
        return None

    def _choose_arm(self, order: SearchOrder) -> str:
        choices, every = self._choices, self._contract.stage.capture_every
        is_due = not self._always_captured and self._number % every == 0
        if self._options.patterns and not is_due and choices.chance(_PATTERN_SHARE):
            return PATTERN
        if self._promising and not self._has_fired and not is_due and choices.chance(_PROMISING_SHARE):
            return choices.pick(self._promising)
        if self._always_captured:
            return choose_among(choices, self._themes, self._ARMS)
        capture = is_due or (order.for_compiler and choices.chance(_CAPTURED_SHARE))
        return choose_arm(choices, self._themes, self._number, capture)

    def _next_waiting(self) -> Program | None:
        takes_offer = self._offered and self._number % _OFFER_EVERY == 0
        return self._offered.pop() if takes_offer else next(self._waiting, None)

    def _next(self, order: SearchOrder, judge: Judge) -> tuple[Case, Verdict]:
        program, parent, arm, may_capture = self._next_waiting(), None, None, True
        is_waiting = program is not None
        # The compiled lane needs new ops and large sizes more than it needs near-misses.
        if program is None and not (order.for_compiler and self._choices.chance(0.6)) and (found := self._parent()):
            parent, may_capture = found
            dynamic = (self._has_fired or parent.dynamic) and self._wants_symbolic_sizes(parent)
            if dynamic and not may_capture and self._choices.chance(0.7):
                parent = self._seeds.for_symbolic_sizes() or parent
            program, arm = self._varied(parent, dynamic), _DYNAMIC if dynamic else None
        if program is None:
            parent, arm = None, self._choose_arm(order)
            program = self._fresh(order, arm, arm in CAPTURED_ARMS or self._always_captured)
            may_capture = program.has_custom_ops
        case, captured = self._case(order, program), self._always_captured or program.dynamic or arm in CAPTURED_ARMS
        verdict = self._judged(case, judge, captured, traced=is_waiting)
        if verdict.outcome is Outcome.UNBUILT and may_capture and (not is_waiting or program in self._examples):
            captured, verdict = True, self._judged(case, judge, captured=True)
        if verdict.outcome not in (Outcome.UNBUILT, Outcome.INVALID):
            if arm is not None:
                self._count(arm, verdict)
            self._learn(program, parent, verdict, captured and not self._always_captured, is_waiting)
        return case, verdict

    def _learn(self, program: Program, parent: Program | None, verdict: Verdict, captured: bool, waited: bool) -> None:
        seeds = self._seeds
        # Variations of a failing program would mostly fail in the same way.
        if verdict.failure is not None:
            return
        is_new = seeds.note(program, self._coverage.features, verdict.sorts, verdict.fired, captured)
        if is_new and not (waited or captured):
            self._discovered.append(program)
        if verdict.fired and not (captured and any(seed.fired and not seed.captured for seed in seeds.kept)):
            seeds.note_firing(program, parent)
        self._waited += waited
        may_trim = not self._has_fired or self._waited < _FREE_TRIMS + _TRIMMING_SHARE * self._number
        if parent is not None and may_trim and not self._always_captured:
            # A seed is trimmed once it has been chosen, and so has proved rare.
            untrimmed = (each for each in seeds.kept if each.program is parent and not (each.trimmed or each.captured))
            if seed := next(untrimmed, None):
                self._waiting = seeds.trimming(seed)


def search_for(order: SearchOrder, root: Path) -> Search:
    passes = [load_pass(spec, root) for spec in order.target.passes]
    dictionary = read_dictionary(functions_of(passes))
    if order.target.stage == KERNEL:
        return KernelSearch(order, dictionary)
    return GuidedSearch(order, dictionary, passes, root)
