"""The pass lane's loop: generate a case, judge it, and note whether the pass fired."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from magi_fuzz.backends.devices import settings_for
from magi_fuzz.campaign.examples import load_examples
from magi_fuzz.campaign.messages import SearchOrder, SearchResult, Tally
from magi_fuzz.campaign.themes import BORROWED, CAPTURED_ARMS, DIRECT_ARMS, MIXED, choose_among, choose_arm
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.kernels.launches import generate_launch
from magi_fuzz.generators.kernels.statements import THEMES as KERNEL_THEMES
from magi_fuzz.generators.motifs import SIZE_THEMES
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.generators.variation import vary
from magi_fuzz.program.checked import keeps_to
from magi_fuzz.program.data import Program
from magi_fuzz.targets.loading import load_pass, overloads
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.pipelines import narrowed
from magi_fuzz.trial.terms import terms_of
from magi_fuzz.trial.verdict import KERNEL, Case, Failure, Outcome, Suspect, TargetName, Verdict

_STABILITY_EVERY = 50
_LARGE_SHARE = 0.3
# Of the cases meant for the compiled lane. Beside a compile a capture is cheap.
_CAPTURED_SHARE = 0.25
_SUITED_SHARE = 0.8
_NOVELTY_MEMORY = 100_000
_EXAMPLE_SHARE, _VARIATION_TRIES = 0.75, 10
# How often a captured program has symbolic sizes, and how often control flow.
_FORMS = {
    BORROWED: (0.65, 0.3),
    "size-query": (1.0, 0.15),
    "size-arithmetic": (1.0, 0.15),
    "data-dependent-size": (0.2, 0.15),
}
_OTHER_FORMS = (0.12, 0.12)


class Search:
    """One worker's cases for one target. They depend on the seed and the verdicts, and never on the clock."""

    _ARMS: tuple[str, ...] = (*DIRECT_ARMS, *SIZE_THEMES)

    def __init__(self, order: SearchOrder, root: Path) -> None:
        self._choices = SeededChoices(order.seed)
        self._themes = dict(order.themes)
        self._number, self._has_fired = 0, False
        self._compiled: set[frozenset[str]] = set()
        self._settings = settings_for(order.device)
        passes = [load_pass(spec, root) for spec in order.target.passes]
        self._terms = terms = terms_of(passes, order.target.stage)
        custom_ops = tuple(op for each in passes for given in each.target.custom_ops for op in overloads(given))
        self._options = Options(
            3, 13, terms.dtypes, terms.gradients, shared_inputs=terms.stage.trains, custom_ops=custom_ops
        )
        examples, self._imports = load_examples(order.target, order.examples, root)
        self._examples = [each if terms.gradients else each.without_gradients() for each in examples]
        self._untried = self._examples[::-1]

    def run(self, order: SearchOrder, judge: Judge) -> SearchResult:
        tally, end = Tally(), time.monotonic() + order.seconds
        if not order.target.passes:
            case = self._from_example(order) or self.generate(order, self._choices.pick(self._ARMS), captured=True)
            return SearchResult(tally, self._themes, to_compile=case)
        while tally.cases < order.cases and time.monotonic() < end:
            case, verdict = self._next(order, judge)
            if verdict is None or verdict.outcome is Outcome.INVALID:
                continue
            tally.count_case(verdict)
            self._has_fired |= verdict.fired
            if verdict.failure is not None:
                return SearchResult(tally, self._themes, suspect=self._suspect(case, verdict.failure, judge))
            if order.for_compiler and verdict.is_worth_compiling and self._is_new(case):
                return SearchResult(tally, self._themes, to_compile=case)
        return SearchResult(tally, self._themes)

    def generate(self, order: SearchOrder, arm: str, captured: bool) -> Case:
        choices = self._choices
        theme = choose_among(choices, self._themes, DIRECT_ARMS) if arm == BORROWED else arm
        large = order.for_compiler and choices.chance(_LARGE_SHARE)
        options = replace(self._options, theme=None if theme == MIXED else theme, large=large)
        if captured:
            dynamic, control_flow = map(choices.chance, _FORMS.get(arm, _OTHER_FORMS))
            options = replace(options, dynamic=dynamic, control_flow=control_flow, spare_ops=16 * control_flow + 6)
            if dynamic or control_flow or arm in SIZE_THEMES:  # tracing these costs some 30 ms an op
                options = replace(options, max_ops=6)
        else:
            options = replace(options, item_dtypes=self._terms.stage.direct_item_dtypes)
        if order.for_compiler and order.suits and choices.chance(_SUITED_SHARE):
            options = replace(options, **order.suits)
        target = self._target(order)
        program = generate(choices, options)
        while not keeps_to(program, self._terms.dtypes):
            program = generate(choices, options)
        return Case(program, target, "eager", order.device, self._settings)

    def _from_example(self, order: SearchOrder) -> Case | None:
        """Each example as it is, and from then on, for a share of the cases, a variation of one."""
        choices = self._choices
        program = self._untried.pop() if self._untried else None
        if program is None and self._examples and choices.chance(_EXAMPLE_SHARE):
            example = choices.pick(self._examples)
            dynamic = choices.chance(0.7 if example.dynamic else max(0.1 / self._terms.stage.capture_every, 0.005))
            tries = (vary(choices, example, replace(self._options, dynamic=dynamic)) for _ in range(_VARIATION_TRIES))
            program = next((each for each in tries if each and keeps_to(each, self._terms.dtypes, example)), None)
        if program is None:
            return None
        imports = self._imports * program.has_custom_ops
        return Case(program, self._target(order), "eager", order.device, self._settings, imports)

    def _target(self, order: SearchOrder) -> TargetName:
        target = order.target
        return replace(target, passes=tuple(self._choices.shuffled(target.passes))) if order.shuffled else target

    def _choose_arm(self, order: SearchOrder) -> str:
        if self._terms.stage.capture_every == 1:
            return choose_among(self._choices, self._themes, self._ARMS)
        is_due = self._number % self._terms.stage.capture_every == 0
        capture = is_due or (order.for_compiler and self._choices.chance(_CAPTURED_SHARE))
        return choose_arm(self._choices, self._themes, self._number, capture)

    def _next(self, order: SearchOrder, judge: Judge) -> tuple[Case, Verdict | None]:
        self._number += 1
        if case := self._from_example(order):
            return case, self._judge_directly(case, judge) or judge.real(case, self._stability_is_due)
        arm = self._choose_arm(order)
        always_captured = self._terms.stage.capture_every == 1
        captured = arm in CAPTURED_ARMS or always_captured
        case = self.generate(order, arm, captured)
        verdict = None if captured else self._judge_directly(case, judge)
        if captured or (verdict is None and isinstance(case.program, Program) and case.program.has_custom_ops):
            verdict = judge.real(case, self._stability_is_due or not always_captured)
        if verdict is not None:
            tried, fired = self._themes.get(arm, (0, 0))
            self._themes[arm] = tried + 1, fired + verdict.fired
        return case, verdict

    @property
    def _stability_is_due(self) -> bool:
        return self._number % _STABILITY_EVERY == 1 or not self._has_fired

    def _judge_directly(self, case: Case, judge: Judge) -> Verdict | None:
        check_stability = self._stability_is_due
        verdict = judge.direct(case, check_stability, trace=False)
        if verdict is None or verdict.failure is None or verdict.failure.kind == "hang":
            return verdict
        traced = judge.direct(case, check_stability)
        # A failure that does not repeat suggests a pass that does something else each time.
        return traced if traced and traced.failure else judge.direct(case, check_stability=True)

    def _suspect(self, case: Case, failure: Failure, judge: Judge) -> Suspect:
        """Narrowed now where that is cheap, so that a pipeline's many orders do not make one fault look like many."""

        def directly(shorter: Case) -> Failure | None:
            verdict = judge.direct(shorter, check_stability=failure.kind == "unstable")
            return verdict.failure if verdict else None

        return Suspect(case, failure) if failure.kind == "hang" else narrowed(Suspect(case, failure), directly)

    def _is_new(self, case: Case) -> bool:
        ops = case.op_names
        if len(self._compiled) > _NOVELTY_MEMORY:
            self._compiled.clear()
        new = ops not in self._compiled
        self._compiled.add(ops)
        return new


class KernelSearch(Search):
    _ARMS = tuple(KERNEL_THEMES)

    def generate(self, order: SearchOrder, arm: str, captured: bool) -> Case:
        large = order.for_compiler and self._choices.chance(_LARGE_SHARE)
        return Case(generate_launch(self._choices, arm, large), self._target(order), "eager", order.device)

    def _choose_arm(self, order: SearchOrder) -> str:
        return choose_among(self._choices, self._themes, self._ARMS)


def search_for(order: SearchOrder, root: Path) -> Search:
    return (KernelSearch if order.target.stage == KERNEL else Search)(order, root)
