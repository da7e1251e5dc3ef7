"""The source of kernels: fresh ones, around a theme."""

from __future__ import annotations

from magi_fuzz.generators.kernels.launches import generate_launch
from magi_fuzz.generators.kernels.statements import THEMES
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.source import Candidate, Source
from magi_fuzz.search.themes import choose_among
from magi_fuzz.trial.verdict import Case
from magi_fuzz.tuning import TUNING


class KernelSource(Source):
    def next(self, order: SearchOrder) -> Candidate:
        theme = choose_among(self.choices, self.themes, tuple(THEMES))
        large = order.for_compiler and self.choices.chance(TUNING.compiled_large_share)
        launch = generate_launch(self.choices, theme, large)
        return Candidate(Case(launch, self._target(order), device=order.device, scope=order.scope), theme)
