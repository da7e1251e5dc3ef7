"""The noise envelope: for each element, the range of results that rounding can explain."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from magi_fuzz.oracles.difference import Place, Undecided
from magi_fuzz.oracles.noise import MASKING_FACTOR
from magi_fuzz.oracles.observation import Observation
from magi_fuzz.oracles.shadow import Shadow
from magi_fuzz.oracles.twins import same_values
from magi_fuzz.program import interpreter, placement

# The envelope grows through these sample counts until it holds the result. The last is for programs with jumps.
_ROUNDS = (1, 4, 12, 48)
# As shares of an element's scale: a range this wide says nothing, and nor does a fit so far from what was expected.
_TOO_WIDE, _TOO_FAR = 0.25, 0.1
# Results this many steps of their dtype apart agree, however wide the range.
_NEAR_STEPS = 4
# So do results that differ by a few times eager's own worst error, if that is a small share of the tensor's largest.
_TIMES_EAGERS_ERROR, _SMALL_SHARE = 4, 0.05
# Where the true result cancels to zero, what is left is all rounding. It may be this many steps of other tensors,
# and this many times what is left in eager's.
_RESIDUE_STEPS, _TIMES_EAGERS_RESIDUE = 64, 32


@dataclass(frozen=True)
class Fit:
    outside: Tensor
    # How far from the expected value each element may lie.
    slack: Tensor
    # The elements that differ and cannot be judged, and why.
    undecided: Tensor
    reason: str = "rounding could change the result entirely"


def as_tensor(value: Any) -> Tensor:
    """On the host. A complex number becomes a pair."""
    if not isinstance(value, Tensor):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    value = value.detach().cpu().resolve_conj().resolve_neg()
    return torch.view_as_real(value) if value.is_complex() else value


def _scales(expected: Tensor) -> Tensor:
    """An element's own size, or the tensor's usual one. A masked score says nothing about its neighbours."""
    sizes = expected.double().abs().nan_to_num(0.0, 0.0)
    return sizes.clamp(min=sizes[sizes > 0].median()) if sizes.any() else sizes


def _agree(expected: Tensor, actual: Tensor, true: Tensor, usual_size: float) -> Tensor:
    """The elements that are too close to hide a plain fault. A deep model's range is far wider than its real errors."""
    wanted, limits = expected.double(), torch.finfo(expected.dtype)
    distance, sizes = (actual.double() - wanted).abs(), wanted.abs().nan_to_num(0.0, 0.0)
    is_usual = wanted.isfinite() & true.isfinite() & (sizes <= MASKING_FACTOR * _scales(expected).min())
    worst_error, largest = (float(each.where(is_usual, 0.0).max()) for each in ((wanted - true).abs(), sizes))
    residue = min(_RESIDUE_STEPS * limits.eps, _SMALL_SHARE) * usual_size
    return wanted.isfinite() & (
        (distance <= _NEAR_STEPS * limits.eps * sizes + min(limits.tiny, limits.eps**2))
        | (distance <= min(_TIMES_EAGERS_ERROR * worst_error, _SMALL_SHARE * largest))
        | ((true.abs() <= limits.eps * distance) & (distance <= min(_TIMES_EAGERS_RESIDUE * worst_error, residue)))
    )


def _fit(samples: list[Tensor], expected: Tensor, actual: Tensor, exact: bool, usual_size: float) -> Fit:
    wanted, got = expected.double(), actual.double()
    narrow = torch.stack([expected, *(sample.to(expected.dtype) for sample in samples)])
    seen = same_values(narrow, actual).any(0)
    agreed = same_values(narrow, expected).all(0)
    wide = torch.cat([narrow.double(), torch.stack(samples).double()])
    low, high = wide.amin(0), wide.amax(0)
    margin, is_near = high - low, same_values(expected, actual)
    if expected.is_floating_point() and not exact:
        limits = torch.finfo(expected.dtype)
        margin = margin + 2 * limits.eps * torch.maximum(low.abs(), high.abs()) + min(limits.tiny, limits.eps**2)
        is_near |= _agree(expected, actual, samples[0].double(), usual_size)
    # Samples that disagree about overflow or NaN leave an element free.
    free = ~agreed & ~margin.isfinite()
    within = (margin > 0) & margin.isfinite() & (got >= low - margin) & (got <= high + margin)
    slack = (high - low + margin).nan_to_num(0.0, 0.0).where(~free, math.inf)
    scales, inside = _scales(expected), seen | free | within
    says_nothing = (slack > _TOO_WIDE * scales) | ~((got - wanted).abs() <= _TOO_FAR * scales)
    return Fit(~inside, slack, inside & says_nothing & ~is_near)


class Envelope:
    """`rerun` repeats the reference run on fresh inputs. Samples are taken as needed, and shared between places."""

    def __init__(self, rerun: Callable[[], Observation], fused: bool, flip_zeros: bool = False) -> None:
        self._rerun, self._fused, self._flip_zeros = rerun, fused, flip_zeros
        self._runs: list[tuple[Shadow, Observation]] = []

    @property
    def reads_zero_signs(self) -> bool:
        return any(shadow.reads_zero_signs for shadow, _ in self._runs)

    def fit(self, place: Place, expected: Tensor, actual: Tensor, usual_size: float = 0.0) -> Fit:
        """`usual_size` is that of the values in the tensors beside this one."""
        for count in _ROUNDS:
            samples = [self.sample(number, place) for number in range(count)]
            if any(sample.shape != expected.shape for sample in samples):
                raise Undecided("rounding can change a size")
            plain = self._runs[0][0]
            fit = _fit(samples, expected, actual, plain.exact, usual_size)
            for shadow, observation in self._runs[:count]:
                if unknown := shadow.unknown(observation.at(place)):
                    fit = _without(fit, *unknown, differs=~same_values(expected, actual))
            settled = plain.exact or (count == _ROUNDS[-2] and not plain.jumps)
            if not fit.outside.any() or (settled and not self._flip_zeros):
                break
        return fit

    def has_met(self, place: Place, actual: Tensor, elements: Tensor) -> bool:
        """Whether each of those elements is close to some sample. A range holds much that no run would give."""
        for number in range(_ROUNDS[-1]):
            sample = self.sample(number, place).to(actual.dtype)
            elements = elements & ~torch.isclose(actual.double(), sample.double(), _TOO_FAR, 0, equal_nan=True)
            if not elements.any():
                return True
        return False

    def doubt_about_sizes(self) -> str:
        """Why a result may rightly have another shape, if it may."""
        try:
            plain = self._run(0)[0]
            count = _ROUNDS[-2] if plain.sizes_depend_on_data and not plain.exact else 1
            return next(filter(None, (self._run(number)[0].lost_track for number in range(count))), "")
        except Undecided:
            return ""

    def sample(self, number: int, place: Place) -> Tensor:
        """The first is the plain float64 run."""
        shadow, observation = self._run(number)
        value = observation.at(place)
        return as_tensor(shadow.twin(value) if isinstance(value, Tensor) else value)

    def _run(self, number: int) -> tuple[Shadow, Observation]:
        if number == len(self._runs):
            noisy = number == 0 or not self._runs[0][0].exact
            shadow = Shadow(number, self._fused, self._flip_zeros and number > 0, noisy)
            try:
                with shadow, interpreter.floats_filtered_by(shadow.python_float):
                    self._runs.append((shadow, self._rerun()))
            except Undecided:
                raise
            except Exception as error:
                placement.require_usable(error)
                raise Undecided(f"the float64 run failed: {error}") from error
        return self._runs[number]


def _without(fit: Fit, unknown: Tensor, reason: str, differs: Tensor) -> Fit:
    unknown = unknown.cpu()
    unknown = unknown.unsqueeze(-1) if 0 < unknown.dim() < differs.dim() else unknown  # the two parts of a complex
    fit = replace(fit, outside=fit.outside & ~unknown, slack=fit.slack.where(~unknown, math.inf))
    undecided = unknown & differs
    return replace(fit, undecided=fit.undecided | undecided, reason=reason) if undecided.any() else fit
