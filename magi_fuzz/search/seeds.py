"""The programs that a search keeps for varying: those that got furthest into the pass, and those that fired."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Set
from dataclasses import dataclass

from magi_fuzz.domains.tensor_programs import steps
from magi_fuzz.domains.tensor_programs.rules import is_valid
from magi_fuzz.generators.choices import Choices
from magi_fuzz.program.data import Program
from magi_fuzz.tuning import TUNING

_MOST_FIRED = 40
# A program that fired is kept if it is at most this many steps longer than the seed that it is like.
_SPARE_STEPS = 3
_TRIMMING_TRIES = 30
# A captured program costs about as much as this many that are built directly.
_CAPTURE_COST = 150


@dataclass(eq=False)
class Seed:
    # The features that it was the first to reach, and the simplest program since that has reached them all.
    mark: frozenset[Hashable]
    program: Program
    cost: tuple[int, int]
    captured: bool
    fired: bool
    # How many cases have reached its mark, or were made from it.
    visits: int = 1
    trimmed: bool = False
    symbolic_tries: int = 0


def _dead_steps(program: Program) -> int:
    """A wrong rewrite of one of these would go unseen."""
    return len(program.steps) - len(program.without_dead_steps().steps)


def _cost(program: Program) -> tuple[int, int]:
    return _dead_steps(program), len(program.steps)


def shorter(program: Program) -> Iterator[Program]:
    reductions = (steps.drop_outputs, steps.return_earlier, steps.freeze_steps, steps.drop_steps)
    candidates = (each for reduction in reductions for each in reduction(program))
    seen: set[str] = set()
    for candidate in candidates:
        key = repr((candidate.steps, candidate.outputs))
        if _cost(candidate) < _cost(program) and key not in seen and is_valid(candidate):
            seen.add(key)
            yield candidate


class Seeds:
    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self.reached: set[Hashable] = set()
        self.kept: list[Seed] = []
        self._fired: list[Program] = []

    def note(self, program: Program, code: Set[int], calls: Set[Hashable], fired: bool, captured: bool) -> bool:
        """Whether it reached something new, and was kept for that."""
        if not (features := {*code, *calls}):
            return False
        cost = _cost(program)
        for seed in self.kept:
            if seed.mark <= features:
                seed.visits += 1
                if fired >= seed.fired and (captured, cost) < (seed.captured, seed.cost):
                    seed.program, seed.cost, seed.captured, seed.fired = program, cost, captured, fired
        new = frozenset(features - self.reached)
        self.reached |= new
        if not new or len(self.kept) >= (TUNING.most_seeds_for_calls if new <= calls else TUNING.most_seeds):
            return False
        self.kept.append(Seed(new, program, cost, captured, fired))
        return True

    def note_firing(self, program: Program, parent: Program | None) -> None:
        """A variation that still fires is varied in turn, which is how two changes come together."""
        shortest = min((len(seed.program.steps) for seed in self.kept if seed.fired), default=len(program.steps))
        if len(program.steps) <= max(shortest + _SPARE_STEPS, len(parent.steps) if parent else 0):
            if len(self._fired) >= _MOST_FIRED:
                del self._fired[self._choices.below(_MOST_FIRED)]
            self._fired.append(program)

    def _rarest(self, seeds: list[Seed]) -> Seed:
        weights = [1 + 10**9 // (seed.visits * (_CAPTURE_COST if seed.captured else 1) + 5) ** 2 for seed in seeds]
        seed = self._choices.weighted(seeds, weights)
        seed.visits += 1
        return seed

    def to_climb_from(self) -> Seed | None:
        flat = [seed for seed in self.kept if not (seed.captured and any(step.blocks for step in seed.program.steps))]
        return self._rarest(flat) if flat else None

    def that_fired(self) -> Program | None:
        firing = [seed for seed in self.kept if seed.fired and not seed.captured]
        if firing and (not self._fired or self._choices.chance(0.4)):
            return self._rarest(firing).program
        return self._choices.pick(self._fired) if self._fired else None

    def for_symbolic_sizes(self) -> Program | None:
        """Captures are few, so every way of firing takes its turn."""
        firing = [seed for seed in self.kept if seed.fired and not seed.captured]
        if not firing:
            return None
        seed = min(firing, key=lambda seed: (seed.symbolic_tries, seed.cost))
        seed.symbolic_tries += 1
        return seed.program

    def trimming(self, seed: Seed) -> Iterator[Program]:
        """Shorter programs to try in its place, so that later changes fall on the steps that matter."""
        seed.trimmed = True

        def candidates() -> Iterator[Program]:
            start = None
            while seed.program is not start:
                start = seed.program
                for candidate in shorter(start):
                    yield candidate
                    if seed.program is not start:
                        break

        return itertools.islice(candidates(), _TRIMMING_TRIES)
