"""A source proposes one target's cases, and learns from their verdicts."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.program.data import Program
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.themes import ThemeRecord
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.loading import Pass
from magi_fuzz.trial.verdict import Case, TargetName, Verdict

_MOST_OFFERS = 100


@dataclass
class Candidate:
    case: Case
    theme: str | None = None
    # The program that it was made from.
    parent: Program | None = None
    # Whether it goes through a real capture, and whether it is worth one if its graph cannot be built directly.
    is_captured: bool = False
    may_be_captured: bool = False
    # An example, a seed or a shorter form of one, tried as it is. Its coverage is always taken.
    is_given: bool = False
    # It has symbolic sizes, and needs a capture only if its stage cannot build those either.
    may_be_direct: bool = False
    # The same program on other values, for the rewritten graph to run on too if it is built directly.
    revalued: Program | None = None
    # In place of the coverage.
    watch: Coverage | None = None


class Source:
    """Its cases depend on the seed and the verdicts, and never on the clock."""

    def __init__(self, order: SearchOrder, passes: list[Pass], hints: Dictionary, root: Path) -> None:
        self.choices, self.themes = SeededChoices(order.seed), ThemeRecord()
        # The scheduler keeps these: the number of the case in hand, and whether the pass has fired before it.
        self.number, self.has_fired = 0, False
        # Programs that reached something new, for other workers to try, and those that others have discovered.
        self.discovered: list[Program] = []
        self.offered: deque[Program] = deque(maxlen=_MOST_OFFERS)

    def next(self, order: SearchOrder) -> Candidate:
        raise NotImplementedError

    def feedback(self, candidate: Candidate, verdict: Verdict, reached: Set[int]) -> None:
        """`reached` is the code of the pass that the case ran, if its coverage was taken."""
        if candidate.theme is not None:
            tried, fired = self.themes.get(candidate.theme, (0, 0))
            self.themes[candidate.theme] = tried + 1, fired + verdict.fired

    @property
    def examples(self) -> Sequence[Program]:
        """The user's own, in the order in which they were given."""
        return ()

    def unaided(self) -> Source | None:
        """A search of the same target that does not start from the examples, if this one does."""
        return None

    def kept(self) -> tuple[Program, ...]:
        """For the next run to start from."""
        return ()

    def _target(self, order: SearchOrder) -> TargetName:
        target = order.target
        return replace(target, passes=tuple(self.choices.shuffled(target.passes))) if order.shuffled else target
