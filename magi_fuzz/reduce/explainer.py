"""Why a pass is wrong on a shrunk program: varies one thing at a time, and sees where the pass becomes right."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from magi_fuzz import assumptions
from magi_fuzz.assumptions import ASSUMPTIONS
from magi_fuzz.domains.factors import Factor, Neighbour, Tier
from magi_fuzz.oracles.kinds import KINDS, shows_alike
from magi_fuzz.reduce.bounds import Bounds
from magi_fuzz.reduce.conditions import AND, Result, Trial, Varied, conditions_of, other_stops, telling_factors
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Explanation, Failure, Outcome, Suspect, Verdict, stopped_midway
from magi_fuzz.tuning import TUNING

# On such programs almost any rewrite is right.
_VACUOUS = frozenset({assumptions.NONEMPTY, assumptions.FINITE})
_OF_VALUES = frozenset({assumptions.FINITE, assumptions.MODERATE})
# The groups of kinds, in the order in which the oracles come to them.
_ASKED = ("crash", "dtype", "value", "layout")
_ABOUT_SHAPES = ("shape", "size=")
_LONGEST_DIFFERENCE = 160


class _OutOfTime(Exception):
    pass


def _compared(failure: Failure, original: Failure) -> Result:
    if stopped_midway(original):
        is_same = (failure.kind, failure.difference.cause) == (original.kind, original.difference.cause)
        return Result.WRONG if is_same and stopped_midway(failure) else Result.OTHERWISE
    if stopped_midway(failure) or failure.blame != original.blame:
        return Result.UNKNOWN
    if failure.is_excused and not original.is_excused:
        return Result.RIGHT
    is_alike = shows_alike(failure.kind, original.kind) and failure.is_excused == original.is_excused
    # Only the first difference is reported, so one that is looked for earlier may hide the original.
    is_hidden = _ASKED.index(KINDS[failure.kind].group) < _ASKED.index(KINDS[original.kind].group)
    return Result.WRONG if is_alike else Result.UNKNOWN if is_hidden or original.is_excused else Result.OTHERWISE


def _in_turns(found: list[Varied]) -> Iterator[tuple[Varied, Neighbour]]:
    """Every factor gets a first other value before any gets a second."""
    turns = itertools.zip_longest(*([(each, other) for other in each.factor.neighbours] for each in found))
    return filter(None, itertools.chain.from_iterable(turns))


class Explainer:
    """`deadline` is on the `time.monotonic` clock."""

    def __init__(self, suspect: Suspect, judge: Judge, deadline: float) -> None:
        self._case, self._failure, self._deadline = suspect.case, suspect.failure, deadline
        self._judge, self._is_allowed, self._rules = judge, Bounds(suspect.case, judge).allow, suspect.case.domain.rules
        self._broken = self._breaks(suspect.case.program, ASSUMPTIONS)
        # Of those, the ones that every wrong program breaks.
        self._needs = set(self._broken)
        self._dear_left = TUNING.dear_neighbours
        self._may_be_direct = not (suspect.case.is_compiled or suspect.case.earlier)
        # The values that a neighbour must be right on, beside its own. Those that show the fault come first.
        self._valuations: list[str] = []
        self._last_stop = ""
        self.found = list(map(Varied, self._factors()))

    def _breaks(self, program: Any, among: Collection[str]) -> frozenset[str]:
        return self._rules.breaks(program, self._case.scope.example_ranks, among) if among else frozenset()

    def _verdict(self, program: Any) -> Verdict:
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        case, unstable = replace(self._case, program=program), self._failure.kind == "unstable"
        verdict = self._judge.direct(case, unstable, trace=False) if self._may_be_direct else None
        self._dear_left -= verdict is None or bool(verdict.failure and verdict.failure.kind == "hang")
        return verdict or self._judge.real(case, unstable)

    def _first_usable(self, programs: Iterable[Any], may_be_vacuous: bool = False) -> Any:
        vacuous = () if may_be_vacuous else _VACUOUS - self._broken
        valid = (each for each in programs if self._rules.is_valid(each) and self._is_allowed(each))
        return next((each for each in valid if not self._breaks(each, vacuous)), None)

    def _result(self, program: Any) -> Result:
        verdict = self._verdict(program)
        result = {Outcome.PASSED: Result.RIGHT, Outcome.IDLE: Result.IDLE}.get(verdict.outcome, Result.UNKNOWN)
        result = _compared(verdict.failure, self._failure) if verdict.failure else result
        self._last_stop = (
            verdict.failure.difference.cause if verdict.failure and stopped_midway(verdict.failure) else ""
        )
        if result is Result.WRONG:
            self._needs &= self._breaks(program, self._needs)
        return result

    def _revalued(self, program: Any, names: Iterable[str]) -> Iterator[Any]:
        valuations = {each.name: each for each in self._rules.revalued(program)}
        found = (self._first_usable(valuations[name].programs, not valuations[name].is_ordinary) for name in names)
        return filter(None, found)

    def _vary_values(self) -> list[Trial]:
        program, trials = self._case.program, list[Trial]()
        results: dict[str, Result] = {}
        for each in self._rules.revalued(program):
            # Special values are tried only if ordinary ones leave doubt that they can show the fault.
            seen = {trial.result for trial in trials}
            is_enough = Result.WRONG in seen and not self._needs & _OF_VALUES
            if self._dear_left < TUNING.dear_neighbours * 0.9:
                break
            if is_enough and not each.is_ordinary and not (Result.RIGHT in seen and each.is_finite):
                continue
            for other in self._revalued(program, [each.name]):
                results[each.name] = self._result(other)
                trials += [Trial(Neighbour("", ()), other, results[each.name])] if each.is_ordinary else []
        self._valuations = sorted(results, key=lambda name: results[name] is not Result.WRONG)
        if stopped_midway(self._failure):  # a pass seldom reads values
            self._valuations = self._valuations[:1]
        return trials

    def _try(self, neighbour: Neighbour) -> Trial | None:
        if (program := self._first_usable(neighbour.programs)) is None:
            return None
        dear_left, result = self._dear_left, self._result(program)
        is_cheap = dear_left == self._dear_left and result is Result.RIGHT
        valuations = self._valuations if is_cheap else self._valuations[:1]
        others = list(self._revalued(program, valuations)) if result in (Result.RIGHT, Result.OTHERWISE) else []
        if len(others) > 1 and (whole := self._rules.together(others)):
            verdict = self._judge.direct(replace(self._case, program=whole), trace=False)
            others = [] if verdict and verdict.outcome is Outcome.PASSED else others
        for other in others:
            if (again := self._result(other)) is Result.WRONG:
                return Trial(neighbour, other, again)
            result = again if again is Result.OTHERWISE else result
        return Trial(neighbour, program, result, self._last_stop)

    def _factors(self) -> list[Factor]:
        failure = self._failure
        rewritten = {word.strip("_") for word in re.findall(r"\w+(?=\()", failure.change.rewrite)}
        return [
            each
            for each in self._rules.factors(self._case.program)
            if failure.kind in (each.kinds or [failure.kind])
            and (not each.ops or not rewritten.isdisjoint(op.strip("_") for op in each.ops))
        ]

    def _vary(self, found: list[Varied]) -> None:
        for varied, neighbour in _in_turns(found):
            is_settled = any(each.is_needed and each.factor.tier is Tier.STRUCTURE for each in found)
            if self._dear_left <= (TUNING.dear_neighbours // 2 if is_settled else 0):
                return
            if trial := self._try(neighbour):
                varied.trials.append(trial)

    def _doubt_0d(self) -> None:
        """The shrinker makes tensors 0-d wherever it can, and it may take two changes to undo that."""
        trials = (trial for each in self.found for trial in each.trials if each.factor.tier is Tier.SHAPE)
        starts = (trial.program for trial in trials if not self._breaks(trial.program, [assumptions.NO_0D]))
        factors = (factor for program in starts for factor in self._rules.factors(program))
        further = (other for each in factors if each.name in _ABOUT_SHAPES for other in each.neighbours)
        for neighbour in itertools.islice(further, TUNING.second_neighbours):
            if assumptions.NO_0D in self._needs and self._dear_left > 0:
                self._try(neighbour)

    def _shown_needs(self, values: list[Trial]) -> set[str]:
        """Only those that some neighbour keeps, and is not wrong for it."""
        trials = [trial for each in self.found if each.factor.tier < Tier.INCIDENTAL for trial in each.trials]
        needs, unshown = set(self._needs), set(self._needs)
        for trial in (*values, *trials):
            unshown &= unshown if trial.result is Result.UNKNOWN else self._breaks(trial.program, unshown)
        return needs - unshown

    def _difference(self, program: Any) -> str:
        """The body of the function if that differs, and the inputs that do."""
        case = self._case
        old, new = (
            [line.strip() for line in "\n".join(case.domain.lines(each, case.device)).splitlines()]
            for each in (case.program, program)
        )
        old_body, new_body = (
            [line.strip() for line in case.domain.function_text(each).splitlines()[1:]]
            for each in (case.program, program)
        )
        changed = [line for line in new if line not in (*old, *new_body) and not line.startswith("def ")]
        gone = [line.removeprefix("# ") for line in old if line not in new and not line.startswith("def ")]
        if new_body != old_body:
            body = re.sub(r"(\w+) = ([^;]*); return \1$", r"\2", "; ".join(new_body)).replace("return ", "")
            text = "; ".join([body, *changed])
        else:
            text = f"the same with {'; '.join(changed)}" if changed else f"the same, not {''.join(gone[:1])}"
        return text if len(text) <= _LONGEST_DIFFERENCE else f"{text[:_LONGEST_DIFFERENCE]}..."

    def _shows_directly(self) -> bool:
        """A direct graph is no use if it does not show the fault."""
        verdict = self._judge.direct(self._case, self._failure.kind == "unstable", False)
        return verdict is None or (verdict.failure is not None and verdict.failure.kind == self._failure.kind)

    def explain(self) -> Explanation:
        found, values, is_whole = self.found, list[Trial](), True
        try:
            self._may_be_direct = self._may_be_direct and self._shows_directly()
            values = self._vary_values()
            self._vary(found)
            self._doubt_0d()
        except _OutOfTime:
            is_whole = False
        needs = self._shown_needs(values)
        special = " and ".join(ASSUMPTIONS[name] for name in assumptions.in_order(needs & _OF_VALUES))
        conditions, nearest = conditions_of(found, values, special, self._difference, is_whole)
        factors = telling_factors(found, values) if is_whole and found else None
        right_for, stops = self._difference(nearest) if nearest else "", other_stops(found, factors or frozenset())
        return Explanation(conditions, assumptions.in_order(needs), right_for, factors, stops)

    def depends_on(self, names: Collection[str]) -> bool:
        """Whether these are the factors that tell the fault. It is far quicker than explaining, and may miss."""
        parts = {part for name in names for part in name.split(AND)}
        found = [Varied(each.factor) for each in self.found if each.factor.name in parts or each.factor.is_essential]
        self._valuations = [each.name for each in self._rules.revalued(self._case.program)][:1]
        try:
            for varied, neighbour in _in_turns(found):
                is_shown = all(each.trials for each in found if each.factor.is_essential)
                if (is_shown and telling_factors(found, []) == names) or self._dear_left < TUNING.dear_neighbours * 0.8:
                    break
                varied.trials += filter(None, [self._try(neighbour)])
        except _OutOfTime:
            return False
        return telling_factors(found, []) == names
