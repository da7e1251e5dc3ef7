"""The error that one op can make, as one sample of the noise envelope takes it."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from magi_fuzz.oracles.rounding.twins import is_inexact
from magi_fuzz.program import semantics
from magi_fuzz.program.defined import tensors_in
from magi_fuzz.program.dtypes import DTYPE_INFO, dtype_name

# A factor this large makes a mask of an exact zero. No sound rewrite moves it into the terms that gave the zero.
MASKING_FACTOR = 1024
# So many elements at a time, since finding their grains takes several copies.
_PIECE = 1 << 20


class Call(Protocol):
    is_pointwise: bool

    def __call__(self, *args: Any, **kwargs: Any) -> list[Tensor]: ...


def is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def map_arguments(value: Any, change: Any) -> Any:
    if isinstance(value, list | tuple):
        return [map_arguments(item, change) for item in value]
    if isinstance(value, dict):
        return {key: map_arguments(item, change) for key, item in value.items()}
    return change(value)


def _size(values: Tensor) -> Tensor:
    return values.abs().nan_to_num(0.0, 0.0, 0.0)


def _largest(values: Tensor) -> float:
    return float(_size(values).max()) if values.numel() else 0.0


def _grains(value: Tensor | float) -> Tensor:
    """For each element, the largest power of two of which it is a multiple. A zero is a multiple of any."""
    mantissa, exponent = torch.frexp(_size(torch.as_tensor(value, dtype=torch.float64)))
    bits = (mantissa * 2.0**53).long()
    return ((bits & -bits).double() * torch.exp2(exponent.double() - 53)).where(bits != 0, math.inf)


def _grain(value: Tensor | float) -> float:
    """At most 1, and for all elements together."""
    pieces = torch.as_tensor(value, dtype=torch.float64).flatten().split(_PIECE)
    return min([1.0, *(float(_grains(piece).min()) for piece in pieces if piece.numel())])


def _accumulator(dtype: torch.dtype) -> torch.finfo:
    info = DTYPE_INFO.get(dtype_name(dtype.to_real()), DTYPE_INFO["float32"])
    return torch.finfo(getattr(torch, info.accumulator))


def _terms(operands: list[Tensor], result: Tensor) -> float:
    """About how many values go into one element of the result."""
    return max((max([*operand.shape, operand.numel() / max(result.numel(), 1)]) for operand in operands), default=1)


def _logsumexp_size(scores: Tensor, dim: int) -> Tensor | float:
    """Fused attention keeps that alone, and its backward pass takes the softmax as exp(scores - logsumexp)."""
    if not scores.numel():
        return 0.0
    size = _size(scores.logsumexp(dim, keepdim=True))
    return size.where(size < MASKING_FACTOR, 0.0)


def _magnitude(call: Call, name: str, args: Any, kwargs: Any, cancelled: Sequence[Tensor | None]) -> Tensor:
    """Of each element's terms, with those that cancelled in earlier ops."""

    def size(value: Any) -> Any:
        return value.abs() if is_float(value) else abs(value) if isinstance(value, float) else value

    factors = {key: abs(value) for key, value in kwargs.items() if key in ("alpha", "beta", "value")}
    if name in semantics.ADDITIONS or name == "mul":
        device = args[0].device if isinstance(args[0], Tensor) else args[1].device
        left, right = (torch.as_tensor(term, dtype=torch.float64, device=device).abs() for term in args[:2])
        whole = [own if more is None else own + more for own, more in zip((left, right), cancelled, strict=False)]
        if name == "mul":
            masks = ((left == 0) & (right >= MASKING_FACTOR)) | ((right == 0) & (left >= MASKING_FACTOR))
            return (whole[0] * whole[1]).where(~masks, left * right)
        magnitude: Tensor = (whole[0] + whole[1]) * max(abs(args[2]) if len(args) > 2 else factors.get("alpha", 1), 1)
        return magnitude
    signless = [a.double() if isinstance(a, Tensor) and name in ("sum", "cumsum") else a for a in args]
    sizes = map_arguments(signless, size)
    sizes = [own if more is None else own + more for own, more in zip(sizes, cancelled, strict=True)]
    return call(*sizes, **(map_arguments(kwargs, size) | factors))[0].abs()


class Noise:
    """Sample 0 adds none, and finds out whether the program rounds at all."""

    def __init__(self, sample: int, is_on: bool) -> None:
        self._sample, self._is_on = sample, is_on
        self.random = random.Random(sample)
        self._generator = torch.Generator().manual_seed(sample)
        self._scale = 1 if sample < 12 else self.random.choice((0.5, 1, 2))
        self._eager_share = 0 if sample < 3 else self.random.choice((0, 0.25, 0.5))
        self._grain, self._room, self._cancelled = 1.0, 0.0, 0.0
        # The finest grain among terms that have cancelled exactly.
        self._cancelled_grain = math.inf
        self.has_rounded = False

    @property
    def exact(self) -> bool:
        return not self.has_rounded and self._room < self._grain

    def _chance(self, share: float) -> bool:
        return self._is_on and self.random.random() < share

    def runs_as_eager(self) -> bool:
        return self._chance(self._eager_share)

    def signs(self, like: Tensor) -> Tensor | complex:
        if like.is_complex():
            return self.signs(like.real) + 1j * self.signs(like.real)
        if self._sample < 3:
            return 1 if self._sample == 1 else -1
        return (torch.randint(2, like.shape, generator=self._generator, device="cpu") * 2 - 1).to(like.device)

    def nudged_number(self, number: float, error: float) -> float:
        if not (self._is_on and error):
            return number
        sign = (1, -1)[self._sample - 1] if self._sample < 3 else self.random.choice((1, -1))
        return number + sign * self._scale * error

    def flushed(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """GPUs may flush subnormals."""
        if self._is_on and dtype.is_floating_point and self._sample % 4 == 3:
            return values * ~(values.abs() < _accumulator(dtype).tiny)
        return values

    def snapped(self, left: Tensor, right: Any, eps: float) -> Tensor:
        """Now and then, two sides of a comparison that are close become equal."""
        if not self._chance(0.3) or left.is_complex():
            return left
        right = torch.as_tensor(right, dtype=torch.float64, device=left.device)
        return torch.where((left - right).abs() <= 4 * eps * _size(right), right, left)

    def accumulated(
        self, call: Call, name: str, args: Any, kwargs: Any, cancelled: Sequence[Tensor | None], dtype: torch.dtype
    ) -> tuple[Tensor, Tensor | None]:
        """A sum or a product, and the magnitude of what has cancelled in the elements that are exact."""
        operands, limits = list(tensors_in(args)), torch.finfo(dtype)
        magnitude = _magnitude(call, name, args, kwargs, cancelled)
        factors = [value for key, value in kwargs.items() if key in ("alpha", "beta", "value")]
        numbers = [each for each in (*args, *factors) if isinstance(each, Tensor | float)]
        # Before the call, which may write to an operand.
        grain = self._grain_of_terms(name, args, numbers, bool(factors), any(each is not None for each in cancelled))
        all_finite = all(bool(each.isfinite().all()) for each in operands)
        result = call(*args, **kwargs)[0]
        # Terms near the top of float64 overflow here too, where an infinite operand must not look the same.
        from_finite = magnitude.isfinite() | result.isfinite() | all_finite
        if self._sample == 0:
            self._grain = min(self._grain, _grain(grain.where(grain.isfinite(), 0)))
            # A fusion can add this op's terms to an earlier op's before those have cancelled.
            self._room = max(self._room, (_largest(magnitude) + self._cancelled) * limits.eps / 2)
            self._cancelled += _largest(magnitude - result.abs())
            self.has_rounded |= name == "mean" or bool((from_finite & magnitude.isinf()).any())
        if not self._is_on:
            return result, None
        is_exact = (magnitude * limits.eps / 2 < grain) & (magnitude <= limits.max) & (grain >= limits.tiny)
        is_exact &= name not in semantics.ALWAYS_ROUND
        left = (magnitude - result.abs()).where(is_exact, 0.0)
        if has_cancelled := bool(left.any()):
            self._cancelled_grain = min(self._cancelled_grain, float(grain.where(left > 0, math.inf).min()))
        terms = 0 if call.is_pointwise else _terms(operands, result)
        error = _size(magnitude).where(~is_exact, 0.0) * (limits.eps + _accumulator(dtype).eps * terms / 8)
        if name in semantics.ADDITIONS and self._chance(0.3):
            nudged = result.where(~(result.abs() < 4 * error), 0.0)  # it may cancel exactly
        else:
            nudged = self._nudged(result, error, dtype)
        if name != "mul":
            room = limits.max / (terms if name == "mean" else 1)
            rises, falls = (from_finite & ~(magnitude / 2 + sign * result / 2 <= room) for sign in (1, -1))
            nudged = self._overflowed(nudged, rises, falls)
        return nudged, left if has_cancelled else None

    def _grain_of_terms(self, name: str, args: Any, numbers: list[Any], scaled: bool, has_cancelled: bool) -> Tensor:
        """A power of two of which all the terms of an element are multiples."""
        device = next(tensors_in(args)).device
        coarsest = self._cancelled_grain if has_cancelled else math.inf
        if (name in semantics.ADDITIONS or name == "mul") and len(args) == 2 and not scaled:
            left, right = (_grains(term).to(device).clamp(max=coarsest) for term in args)
            return left * right if name == "mul" else left.minimum(right)
        grains = [min(_grain(each), coarsest) for each in numbers]
        multiplies = name in semantics.PRODUCT_SUMS or name in semantics.ADDITIONS or scaled
        return torch.tensor(math.prod(grains) if multiplies else min(grains), dtype=torch.float64, device=device)

    def approximated(
        self,
        call: Call,
        name: str,
        args: Any,
        kwargs: Any,
        cancelled: Sequence[Tensor | None],
        dtype: torch.dtype,
        roundings: int = 1,
    ) -> list[Tensor]:
        """`roundings` is how many steps of its dtype an operand may be off."""
        self.has_rounded = True
        if not self._is_on:
            return call(*args, **kwargs)
        eps, wide = torch.finfo(dtype).eps, _accumulator(dtype)
        eps = max(eps, torch.finfo(torch.float32).eps) if name in semantics.FLOAT32_CONSTANTS else eps
        args = [a if more is None else a + self.signs(a) * more * eps for a, more in zip(args, cancelled, strict=True)]
        is_elementary = name in semantics.ELEMENTARY and not kwargs.get("rounding_mode") and not dtype.is_complex
        if roundings and not is_elementary:
            args = map_arguments(
                args, lambda a: a + self.signs(a) * _size(a) * (roundings * eps) if is_inexact(a) else a
            )
        operands = list(filter(is_inexact, tensors_in(args[: semantics.sized_operands(name)])))
        sizes = [_size(each) if call.is_pointwise else _largest(each) for each in ([] if is_elementary else operands)]
        scale = torch.as_tensor(sum(sizes) if call.is_pointwise else max(sizes, default=0.0), dtype=torch.float64)
        scale = scale.clamp(max=1) if name in semantics.SATURATING else scale

        roundings_inside = 1 + _logsumexp_size(args[0], args[1]) if name in ("softmax", "safe_softmax") else 1

        def disturbed(result: Tensor) -> Tensor:
            if not is_inexact(result):
                return result
            terms = 0 if call.is_pointwise else _terms(operands, result)
            # A window function has no operand, and cancels terms as large as its peak.
            peak = 1.0 if name.endswith("_window") else _largest(result)
            inside = scale if operands or is_elementary else torch.as_tensor(4 * peak)
            error = _size(result) * (eps + wide.eps * (roundings_inside + terms / 8)) + wide.eps * inside
            # A remainder is a difference, in which the dividend rounds.
            error = error + eps * scale if not roundings and name in ("remainder", "fmod") else error
            # Squares and sums inside the op can overflow although its result would not.
            too_large = (scale > math.sqrt(wide.max) / 256).to(result.device)
            return self._overflowed(self._nudged(result, error, dtype), too_large, too_large)

        return list(map(disturbed, call(*args, **kwargs)))

    def _nudged(self, result: Tensor, error: Tensor, dtype: torch.dtype) -> Tensor:
        nudged = (result + self.signs(result) * self._scale * error).where(error > 0, result)
        rounds = self._sample >= 3 and self._chance(0.3)  # only rounding makes ties and exact hits
        return nudged.to(dtype).to(result.dtype) if rounds and dtype.is_complex == result.is_complex() else nudged

    def _overflowed(self, result: Tensor, rises: Tensor, falls: Tensor) -> Tensor:
        """Where the positive terms alone can overflow, where the negative ones can, and NaN where both can."""
        if self._sample % 3 == 0 or not (rises.any() or falls.any()):
            return result
        result = result.where(~rises, math.inf).where(~falls, -math.inf)
        return result.where(~(rises & falls), self.random.choice((math.inf, -math.inf, math.nan)))
