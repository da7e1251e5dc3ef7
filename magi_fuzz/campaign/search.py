"""The pass lane's loop: generate a case, judge it, and learn which themes make the pass fire."""

from __future__ import annotations

import time
from dataclasses import replace

from magi_fuzz.backends.devices import settings_for
from magi_fuzz.campaign.messages import SearchOrder, SearchResult, Tally, ThemeRecord
from magi_fuzz.generators.choices import Choices, SeededChoices
from magi_fuzz.generators.motifs import THEMES
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.stages import find_stage
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, Verdict

_MIXED = "mixed"
_ARMS = (_MIXED, *THEMES)
_EXPLORING = 0.15
# One case in this many goes through torch.compile itself, which also reaches programs that cannot be built directly.
_CAPTURE_EVERY = 400
_STABILITY_EVERY = 50
_LARGE_SHARE = 0.3
_NOVELTY_MEMORY = 100_000


def choose_theme(choices: Choices, record: ThemeRecord) -> str:
    if choices.chance(_EXPLORING):
        return choices.pick(_ARMS)
    rates = [(fired + 1) / (tried + 2) for tried, fired in (record.get(arm, (0, 0)) for arm in _ARMS)]
    best = max(rates)
    return choices.weighted(_ARMS, [1 + int(1000 * (rate / best) ** 3) for rate in rates])


class Search:
    """One worker's cases for one target. They depend on the seed and the verdicts, and never on the clock."""

    def __init__(self, order: SearchOrder) -> None:
        self._choices = SeededChoices(order.seed)
        self._themes = dict(order.themes)
        self._number = 0
        self._compiled: set[tuple[str, ...]] = set()
        self._settings = settings_for(order.device)

    def run(self, order: SearchOrder, judge: Judge) -> SearchResult:
        tally, end = Tally(), time.monotonic() + order.seconds
        if not order.target.passes:
            return SearchResult(tally, self._themes, to_compile=self.generate(order, self._choices.pick(_ARMS), True))
        while tally.cases < order.cases and time.monotonic() < end:
            case, verdict = self._next(order, judge)
            if verdict is None or verdict.outcome is Outcome.INVALID:
                continue
            tally.count_case(verdict)
            if verdict.failure is not None:
                return SearchResult(tally, self._themes, suspect=Suspect(case, verdict.failure))
            if order.for_compiler and verdict.outcome is Outcome.PASSED and self._is_new(case):
                return SearchResult(tally, self._themes, to_compile=case)
        return SearchResult(tally, self._themes)

    def generate(self, order: SearchOrder, theme: str, captured: bool) -> Case:
        large = order.for_compiler and self._choices.chance(_LARGE_SHARE)
        options = Options(min_ops=3, max_ops=13, theme=None if theme == _MIXED else theme, large=large)
        if not captured:
            options = replace(options, item_dtypes=find_stage(str(order.target.stage)).direct_item_dtypes)
        return Case(generate(self._choices, options), order.target, "eager", order.device, self._settings)

    def _next(self, order: SearchOrder, judge: Judge) -> tuple[Case, Verdict | None]:
        self._number += 1
        captured = self._number % _CAPTURE_EVERY == 0
        theme = choose_theme(self._choices, self._themes)
        case = self.generate(order, theme, captured)
        verdict = judge.real(case) if captured else self._judge_directly(case, judge)
        if verdict is not None:
            tried, fired = self._themes.get(theme, (0, 0))
            self._themes[theme] = tried + 1, fired + verdict.fired
        return case, verdict

    def _judge_directly(self, case: Case, judge: Judge) -> Verdict | None:
        check_stability = self._number % _STABILITY_EVERY == 1
        verdict = judge.direct(case, check_stability, trace=False)
        if verdict is None or verdict.failure is None or verdict.failure.kind == "hang":
            return verdict
        traced = judge.direct(case, check_stability)
        # A failure that does not repeat suggests a pass that does something else each time.
        return traced if traced and traced.failure else judge.direct(case, check_stability=True)

    def _is_new(self, case: Case) -> bool:
        ops = tuple(sorted({step.name for step in case.program.steps}))
        if len(self._compiled) > _NOVELTY_MEMORY:
            self._compiled.clear()
        new = ops not in self._compiled
        self._compiled.add(ops)
        return new
