"""The noise envelope: for each element, the range of results that rounding can explain."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from magi_fuzz.oracles.difference import Place, Undecided
from magi_fuzz.oracles.observation import Observation
from magi_fuzz.oracles.shadow import Shadow, same_values
from magi_fuzz.program import floats

# The envelope grows through these sample counts until it holds the result. The last is for programs with jumps.
_ROUNDS = (1, 4, 12, 48)
# A range wider than this share of the tensor's scale says nothing.
_TOO_WIDE = 0.25


@dataclass(frozen=True)
class Fit:
    outside: Tensor
    # How far from the expected value each element may lie.
    slack: Tensor
    too_wide: bool


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def _fit(samples: list[Tensor], expected: Tensor, actual: Tensor, exact: bool) -> Fit:
    narrow = torch.stack([expected, *(sample.to(expected.dtype) for sample in samples)])
    seen = same_values(narrow, actual).any(0)
    agreed = same_values(narrow, expected).all(0)
    wide = torch.cat([narrow.double(), torch.stack(samples).double()])
    low, high = wide.amin(0), wide.amax(0)
    margin = high - low
    if expected.is_floating_point() and not exact:
        limits = torch.finfo(expected.dtype)
        margin = margin + 2 * limits.eps * torch.maximum(low.abs(), high.abs()) + min(limits.tiny, limits.eps**2)
    # Samples that disagree about overflow or NaN leave an element free.
    free = ~agreed & ~margin.isfinite()
    within = (margin > 0) & margin.isfinite() & (actual >= low - margin) & (actual <= high + margin)
    slack = (high - low + margin).nan_to_num(0.0, 0.0).where(~free, math.inf)
    scale = expected.double().nan_to_num(0.0, 0.0, 0.0).abs().max()
    too_wide = bool(((slack > _TOO_WIDE * scale) & ~same_values(expected, actual)).any())
    return Fit(~(seen | free | within), slack, too_wide)


class Envelope:
    """`rerun` repeats the reference run on fresh inputs. Samples are taken as needed, and shared between places."""

    def __init__(self, rerun: Callable[[], Observation], fused: bool, flip_zeros: bool = False) -> None:
        self._rerun, self._fused, self._flip_zeros = rerun, fused, flip_zeros
        self._runs: list[tuple[Shadow, Observation]] = []

    @property
    def reads_zero_signs(self) -> bool:
        return any(shadow.reads_zero_signs for shadow, _ in self._runs)

    def fit(self, place: Place, expected: Tensor, actual: Tensor) -> Fit:
        for count in _ROUNDS:
            samples = [self.sample(number, place) for number in range(count)]
            if any(sample.shape != expected.shape for sample in samples):
                raise Undecided("rounding can change a size")
            plain = self._runs[0][0]
            fit = _fit(samples, expected, actual, plain.exact)
            settled = plain.exact or (count == _ROUNDS[-2] and not plain.jumps)
            if not fit.outside.any() or (settled and not self._flip_zeros):
                break
        return fit

    def sample(self, number: int, place: Place) -> Tensor:
        """The first is the plain float64 run."""
        if number == len(self._runs):
            noisy = number == 0 or not self._runs[0][0].exact
            shadow = Shadow(number, self._fused, self._flip_zeros and number > 0, noisy)
            try:
                with shadow, floats.filtered_by(shadow.python_float):
                    self._runs.append((shadow, self._rerun()))
            except Undecided:
                raise
            except Exception as error:
                raise Undecided(f"the float64 run failed: {error}") from error
        shadow, observation = self._runs[number]
        value = observation.at(place)
        return as_tensor(shadow.twin(value) if isinstance(value, Tensor) else value)
