"""What every subject provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from magi_fuzz.backends.backend import Part
from magi_fuzz.backends.registry import backend_named
from magi_fuzz.stages import STAGES
from magi_fuzz.targets.dictionary import Dictionary, read_dictionary
from magi_fuzz.targets.loading import Pass, functions_of
from magi_fuzz.targets.target import Target
from magi_fuzz.trial.context import Context, TrialOptions
from magi_fuzz.trial.verdict import Case, Suspect, TargetName, Verdict

# The first capture in a process imports much of the compiler stack.
CAPTURE_ALLOWANCE = 10.0


@dataclass(frozen=True)
class ShrinkJudge:
    """How the reducer has its candidates judged."""

    screen: Callable[[Sequence[Case]], list[Verdict]]
    # Above 1 where each call costs so much that trying candidates ahead of need pays.
    at_once: int = 1
    # Judges one case, perhaps with a part of the compiler turned off. None if the subject has no such parts.
    probe: Callable[[Case, Part | None], Verdict] | None = None


@dataclass(frozen=True)
class Subject(ABC):
    options: TrialOptions
    # The name of its source of cases.
    source = "guided"
    # Without one, the search only makes cases, and another worker compiles them all.
    has_pass_lane = True
    # Its part of a repro script, in corpus/templates or by absolute path.
    template = "fx-passes.py.jinja"

    @classmethod
    @abstractmethod
    def recognises(cls, passes: Sequence[Pass], target: TargetName) -> bool: ...

    @staticmethod
    def as_target(named: Any) -> Target | None:
        """How to apply what `--pass` names, if that is not itself a pass."""
        return None

    def hints(self, passes: Sequence[Pass]) -> Dictionary:
        """What the search aims at, and the code whose coverage guides it."""
        return read_dictionary(functions_of(passes))

    def is_compiled(self, target: TargetName) -> bool:
        """Whether its cases may go on to a backend."""
        return target.stage not in STAGES or STAGES[target.stage].is_compiled

    def try_out(self, passes: Sequence[Pass], target: TargetName, backend: str) -> list[str]:
        """Raises UsageError for what a target declares wrongly, and gives notes on what it leaves unsaid."""
        return []

    def direct(self, case: Case, check_stability: bool, trace: bool = True) -> Verdict | None:
        self._make_earlier_calls(case, direct=True)
        return self._direct(case, check_stability and not case.earlier, trace)

    def real(self, case: Case, check_stability: bool = True, explain: bool = False) -> Verdict:
        self._make_earlier_calls(case, direct=False)
        return self._real(case, check_stability and not case.earlier, explain)

    def screen(self, cases: Sequence[Case]) -> list[Verdict]:
        """The compiled lane, for what the search hands on."""
        return list(map(self.real, cases))

    def shrink_judges(self, suspect: Suspect) -> tuple[ShrinkJudge, ShrinkJudge]:
        """A quick one that may mislead, and an exact one. They may be the same."""
        unstable = suspect.failure.kind == "unstable"
        exact = ShrinkJudge(lambda cases: [self.real(case, unstable) for case in cases])
        quick = ShrinkJudge(lambda cases: [self.direct(case, unstable) or self.real(case, unstable) for case in cases])
        can_be_direct = suspect.case.domain.is_self_contained and not suspect.case.is_compiled
        return quick if can_be_direct else exact, exact

    def _direct(self, case: Case, check_stability: bool, trace: bool) -> Verdict | None:
        return None

    @abstractmethod
    def _real(self, case: Case, check_stability: bool, explain: bool) -> Verdict: ...

    def _repeat_calls(self, context: Context, calls: tuple[int, ...], direct: bool) -> None:  # noqa: B027
        """Gives the passes the graphs of the context's program, and throws away whatever comes of it."""

    def _make_earlier_calls(self, case: Case, direct: bool) -> None:
        for earlier in case.earlier:
            options = replace(self.options, watch=lambda _, phase, seconds: self.options.watch(case, phase, seconds))
            context = Context(replace(case, program=earlier.program), options, CAPTURE_ALLOWANCE)
            self._repeat_calls(context, earlier.calls, direct)

    def _compiling(self, case: Case) -> Context:
        return Context(case, self.options, CAPTURE_ALLOWANCE + backend_named(case.backend).allowance)
