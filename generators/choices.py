"""The one source of randomness for generators, so that a PRNG and Hypothesis can both drive them."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")


class Rejected(Exception):
    """This step cannot be made from the values at hand."""


class Choices(ABC):
    """Smaller answers must give simpler programs: Hypothesis shrinks towards zero."""

    @abstractmethod
    def below(self, limit: int) -> int: ...

    def between(self, low: int, high: int) -> int:
        return low + self.below(high - low + 1)

    def chance(self, probability: float) -> bool:
        return self.below(100) >= 100 - 100 * probability

    def pick(self, options: Sequence[T]) -> T:
        if not options:
            raise Rejected
        return options[self.below(len(options))]

    def weighted(self, options: Sequence[T], weights: Sequence[int]) -> T:
        totals = list(accumulate(weights))
        return options[bisect_right(totals, self.below(totals[-1]))]

    def shuffled(self, options: Sequence[T]) -> list[T]:
        left = list(options)
        return [left.pop(self.below(len(left))) for _ in options]


class SeededChoices(Choices):
    def __init__(self, seed: int | str) -> None:
        self._random = random.Random(seed).random

    def below(self, limit: int) -> int:
        return int(self._random() * limit)

    def chance(self, probability: float) -> bool:
        return self._random() < probability
