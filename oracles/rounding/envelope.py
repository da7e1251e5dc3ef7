"""The noise envelope: for each element, the range of results that rounding can explain."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from magi_fuzz.oracles.difference import Place, Undecided
from magi_fuzz.oracles.observation import Observation
from magi_fuzz.oracles.rounding.noise import MASKING_FACTOR
from magi_fuzz.oracles.rounding.shadow import Shadow
from magi_fuzz.oracles.rounding.unspecified import Unknown
from magi_fuzz.program import interpreter, placement
from magi_fuzz.program.tensors import is_quantised, same_values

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


def _step(values: Tensor, limits: torch.finfo) -> Tensor:
    """From values of this size to the next in their dtype."""
    return limits.eps * values.abs().clamp(min=limits.tiny).log2().floor().exp2()


@dataclass(frozen=True)
class Sides:
    expected: Tensor
    actual: Tensor
    # That of the values in the tensors beside this one.
    usual_size: float = 0.0


class _Spread:
    """All that is kept of the samples at one place, however many there are."""

    def __init__(self, sides: Sides, true: Tensor) -> None:
        self._sides, self._true = sides, true.double()
        self._low = self._high = sides.expected.double()
        self._seen = same_values(sides.expected, sides.actual)
        self._agreed = torch.ones_like(self._seen)
        self.unknown: Unknown | None = None

    def add(self, sample: Tensor, unknown: Unknown | None) -> None:
        narrow = sample.to(self._sides.expected.dtype)
        self._seen |= same_values(narrow, self._sides.actual)
        self._agreed &= same_values(narrow, self._sides.expected)
        for values in (narrow.double(), sample.double()):
            self._low, self._high = self._low.minimum(values), self._high.maximum(values)
        if unknown:
            self.unknown = (unknown[0] | self.unknown[0], unknown[1]) if self.unknown else unknown

    def fit(self, plain: Shadow) -> Fit:
        expected, actual, low, high = self._sides.expected, self._sides.actual, self._low, self._high
        wanted, got, scales = expected.double(), actual.double(), _scales(expected)
        margin = high - low
        # A kernel that rounds less on the way to a quantised value may land on the next one.
        is_near = same_values(expected, actual) | ((got - wanted).abs() < 1.001 * plain.quantum * scales)
        if expected.is_floating_point() and not plain.exact:
            limits, size = torch.finfo(expected.dtype), torch.maximum(low.abs(), high.abs())
            if is_quantised(expected.dtype):
                margin = margin.maximum(_step(size, limits))
                is_near |= (got - wanted).abs() <= _step(wanted, limits)
            else:
                margin = margin + 2 * limits.eps * size + min(limits.tiny, limits.eps**2)
                is_near |= _agree(expected, actual, self._true, self._sides.usual_size)
        # Samples that disagree about overflow or NaN leave an element free.
        free = ~self._agreed & ~margin.isfinite()
        within = (margin > 0) & margin.isfinite() & (got >= low - margin) & (got <= high + margin)
        slack, inside = (high - low + margin).nan_to_num(0.0, 0.0).where(~free, math.inf), self._seen | free | within
        says_nothing = (slack > _TOO_WIDE * scales) | ~((got - wanted).abs() <= _TOO_FAR * scales)
        return Fit(~inside, slack, inside & says_nothing & ~is_near)


class Envelope:
    """For the places where two runs differ. `rerun` repeats the reference run on fresh inputs.

    Samples are taken as needed. Each serves every place that is still open, and is then dropped.
    """

    def __init__(
        self, rerun: Callable[[], Observation], fused: bool, places: Mapping[Place, Sides], flip_zeros: bool = False
    ) -> None:
        self._rerun, self._fused, self._flip_zeros = rerun, fused, flip_zeros
        self._open, self._spreads = dict(places), dict[Place, _Spread]()
        self._fits: dict[Place, Fit | Undecided] = {}
        self._plain: Shadow | None = None
        self._taken, self.reads_zero_signs = 0, False

    def fit(self, place: Place) -> Fit:
        """Raises Undecided."""
        while place not in self._fits:
            self._take_sample()
        if isinstance(fit := self._fits[place], Undecided):
            raise fit
        return fit

    def _take_sample(self) -> None:
        shadow, observation = self._run(self._taken)
        self._taken += 1
        plain = self._plain or shadow
        is_settled = plain.exact or (self._taken == _ROUNDS[-2] and not plain.jumps)
        is_last = self._taken == _ROUNDS[-1] or (is_settled and not self._flip_zeros)
        for place, sides in list(self._open.items()):
            sample = _twin(shadow, observation, place)
            if sample.shape != sides.expected.shape:
                self._close(place, Undecided("rounding can change a size"))
                continue
            spread = self._spreads[place] = self._spreads.get(place) or _Spread(sides, sample)
            spread.add(sample, shadow.unknown(observation.at(place)))
            if self._taken in _ROUNDS and (not (fit := spread.fit(plain)).outside.any() or is_last):
                self._close(place, _without(fit, *spread.unknown) if spread.unknown else fit)

    def _close(self, place: Place, fit: Fit | Undecided) -> None:
        self._fits[place] = fit
        del self._open[place]
        self._spreads.pop(place, None)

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
            plain = self._plain or self._run(0)[0]
            count = _ROUNDS[-2] if plain.sizes_depend_on_data and not plain.exact else 1
            later = (self._run(number)[0].lost_track for number in range(1, count))
            return plain.lost_track or next(filter(None, later), "")
        except Undecided:
            return ""

    def sample(self, number: int, place: Place) -> Tensor:
        """From a run of its own. The first is the plain float64 run."""
        return _twin(*self._run(number), place)

    def _run(self, number: int) -> tuple[Shadow, Observation]:
        noisy = number == 0 or not (self._plain or self._run(0)[0]).exact
        shadow = Shadow(number, self._fused, self._flip_zeros and number > 0, noisy)
        try:
            with shadow, interpreter.floats_filtered_by(shadow.python_float):
                observation = self._rerun()
        except Undecided:
            raise
        except Exception as error:
            placement.require_usable(error)
            raise Undecided(f"the float64 run failed: {error}") from error
        self._plain = self._plain or shadow
        self.reads_zero_signs |= shadow.reads_zero_signs
        return shadow, observation


def _twin(shadow: Shadow, observation: Observation, place: Place) -> Tensor:
    value = observation.at(place)
    return as_tensor(shadow.twin(value) if isinstance(value, Tensor) else value)


def _without(fit: Fit, unknown: Tensor, reason: str) -> Fit:
    """An unspecified element is never wrong. It is right if rounding alone explains it, given what eager chose."""
    unknown = unknown.cpu()
    unknown = unknown.unsqueeze(-1) if 0 < unknown.dim() < fit.slack.dim() else unknown  # the two parts of a complex
    undecided = unknown & (fit.outside | fit.undecided)
    fit = replace(fit, outside=fit.outside & ~unknown, slack=fit.slack.where(~unknown, math.inf))
    return replace(fit, undecided=fit.undecided | undecided, reason=reason) if undecided.any() else fit
