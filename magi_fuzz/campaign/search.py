"""The pass lane's loop: generate a case, judge it, and note whether the pass fired."""

from __future__ import annotations

import time
from dataclasses import replace

from magi_fuzz.backends.devices import settings_for
from magi_fuzz.campaign.messages import SearchOrder, SearchResult, Tally
from magi_fuzz.campaign.themes import BORROWED, CAPTURED_ARMS, DIRECT_ARMS, MIXED, choose_among, choose_arm
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.kernels.launches import generate_launch
from magi_fuzz.generators.kernels.statements import THEMES as KERNEL_THEMES
from magi_fuzz.generators.motifs import SIZE_THEMES
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.stages import find_stage
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.pipelines import narrowed
from magi_fuzz.trial.verdict import Case, Failure, Outcome, Suspect, TargetName, Verdict

_STABILITY_EVERY = 50
_LARGE_SHARE = 0.3
# Of the cases meant for the compiled lane. Beside a compile a capture is cheap.
_CAPTURED_SHARE = 0.25
_SUITED_SHARE = 0.8
_NOVELTY_MEMORY = 100_000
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

    def __init__(self, order: SearchOrder) -> None:
        self._choices = SeededChoices(order.seed)
        self._themes = dict(order.themes)
        self._number = 0
        self._compiled: set[frozenset[str]] = set()
        self._settings = settings_for(order.device)

    def run(self, order: SearchOrder, judge: Judge) -> SearchResult:
        tally, end = Tally(), time.monotonic() + order.seconds
        if not order.target.passes:
            return SearchResult(
                tally, self._themes, to_compile=self.generate(order, self._choices.pick(self._ARMS), captured=True)
            )
        while tally.cases < order.cases and time.monotonic() < end:
            case, verdict = self._next(order, judge)
            if verdict is None or verdict.outcome is Outcome.INVALID:
                continue
            tally.count_case(verdict)
            if verdict.failure is not None:
                return SearchResult(tally, self._themes, suspect=self._suspect(case, verdict.failure, judge))
            if order.for_compiler and verdict.outcome is Outcome.PASSED and self._is_new(case):
                return SearchResult(tally, self._themes, to_compile=case)
        return SearchResult(tally, self._themes)

    def generate(self, order: SearchOrder, arm: str, captured: bool) -> Case:
        choices = self._choices
        theme = choose_among(choices, self._themes, DIRECT_ARMS) if arm == BORROWED else arm
        large = order.for_compiler and choices.chance(_LARGE_SHARE)
        options = Options(min_ops=3, max_ops=13, theme=None if theme == MIXED else theme, large=large)
        if captured:
            dynamic, control_flow = map(choices.chance, _FORMS.get(arm, _OTHER_FORMS))
            options = replace(options, dynamic=dynamic, control_flow=control_flow, spare_ops=16 * control_flow + 6)
            if dynamic or control_flow or arm in SIZE_THEMES:  # tracing these costs some 30 ms an op
                options = replace(options, max_ops=6)
        else:
            options = replace(options, item_dtypes=find_stage(str(order.target.stage)).direct_item_dtypes)
        if order.for_compiler and order.suits and choices.chance(_SUITED_SHARE):
            options = replace(options, **order.suits)
        target = self._target(order)
        return Case(generate(choices, options), target, "eager", order.device, self._settings)

    def _target(self, order: SearchOrder) -> TargetName:
        target = order.target
        return replace(target, passes=tuple(self._choices.shuffled(target.passes))) if order.shuffled else target

    def _choose_arm(self, order: SearchOrder) -> str:
        is_due = self._number % find_stage(str(order.target.stage)).capture_every == 0
        capture = is_due or (order.for_compiler and self._choices.chance(_CAPTURED_SHARE))
        return choose_arm(self._choices, self._themes, self._number, capture)

    def _next(self, order: SearchOrder, judge: Judge) -> tuple[Case, Verdict | None]:
        self._number += 1
        arm = self._choose_arm(order)
        captured = arm in CAPTURED_ARMS
        case = self.generate(order, arm, captured)
        verdict = judge.real(case) if captured else self._judge_directly(case, judge)
        if verdict is not None:
            tried, fired = self._themes.get(arm, (0, 0))
            self._themes[arm] = tried + 1, fired + verdict.fired
        return case, verdict

    def _judge_directly(self, case: Case, judge: Judge) -> Verdict | None:
        check_stability = self._number % _STABILITY_EVERY == 1 or not any(fired for _, fired in self._themes.values())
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
