"""Runs any PyTorch code a second time in float64, with the errors that rounding could make.

Every storage has a float64 twin, and every ATen call is repeated on the twins. Views, mutation and
backward passes therefore need no rules of their own.
"""

from __future__ import annotations

import contextlib
import math
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from magi_fuzz.oracles.difference import Undecided
from magi_fuzz.program.defined import PlainDispatchMode, tensors_in, written_by
from magi_fuzz.program.tensors import random_states, storage_key


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CASTS = _names("to_copy copy convert_element_type")
COMPARISONS = _names("eq ne lt le gt ge")
# Move or choose values, and never round.
SELECTIONS = CASTS | _names(
    """abs amax amin cat clamp clamp_max clamp_min clone constant_pad_nd copysign diagonal_backward diagonal_scatter
    embedding empty empty_like empty_strided eye fill flip floor ceil round trunc full full_like gather hardtanh
    hardtanh_backward index index_copy index_fill index_select lift_fresh_copy masked_fill max maximum min minimum
    nan_to_num neg new_empty new_empty_strided new_full new_ones new_zeros ones ones_like relu repeat roll
    scalar_tensor scatter select_backward select_scatter sgn sign slice_backward slice_scatter sort stack
    fmax fmin threshold threshold_backward topk tril triu where zero zeros zeros_like as_strided_scatter arange"""
)
# Their error is relative to the sum of their terms' magnitudes, in whatever order those are added.
ADDITIONS = _names("add sub rsub")
PRODUCT_SUMS = _names("mul addcmul mm bmm addmm baddbmm mv addmv dot convolution")
SUMS = _names(
    """sum mean cumsum scatter_add scatter_reduce index_add index_put index_put_impl unfold_backward
    embedding_dense_backward"""
)
# Their error is relative to their result. Any other op may cancel inside, so its operands are nudged as well.
ELEMENTARY = _names("div reciprocal sqrt rsqrt log log2 atan atan2 erf")
# A nudge can make these jump, so they need more samples.
JUMPS = _names(
    """floor ceil round trunc sign sgn floor_divide remainder fmod div copysign atan2 threshold_backward
    hardtanh_backward leaky_relu_backward nan_to_num frac threshold hardswish_backward hardsigmoid_backward
    softshrink_backward"""
)
# The only ways from -0.0 to a result that is not a zero.
READS_ZERO_SIGNS = _names("div floor_divide reciprocal rsqrt pow copysign signbit atan2 addcdiv")


def same_values(left: Tensor, right: Tensor) -> Tensor:
    return (left == right) | (left.isnan() & right.isnan())


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _map(value: Any, change: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_map(item, change) for item in value]
    return {key: _map(item, change) for key, item in value.items()} if isinstance(value, dict) else change(value)


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


def _largest(values: Tensor) -> float:
    return float(_finite(values).abs().max()) if values.numel() else 0.0


def _grain(value: Tensor | float) -> float:
    """The largest power of two, at most 1, of which every element is a multiple."""
    mantissa, exponent = torch.frexp(_finite(torch.as_tensor(value, dtype=torch.float64)))
    bits = (mantissa * 2.0**53).long()
    grains = (bits & -bits).double() * torch.exp2(exponent.double() - 53)
    return min(1.0, float(grains.where(bits != 0, 1.0).min())) if grains.numel() else 1.0


def _accumulator(dtype: torch.dtype) -> torch.finfo:
    return torch.finfo(torch.promote_types(dtype, torch.float32))


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def _call_unless_random(op: Any, args: Any, kwargs: Any) -> Any:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return op(*args, **kwargs)
    # Attention has the tag too, and draws nothing without dropout.
    before, result = random_states(), op(*args, **kwargs)
    if random_states() != before:
        raise Undecided("the program draws random numbers")
    return result


class _BlackBox:
    """A custom op may have no float64 kernel, so it runs in its own dtypes. It also returns what it writes to."""

    tags = ()

    def __init__(self, op: Any, args: Any, kwargs: Any) -> None:
        self._op, self._originals = op, _map((args, kwargs), lambda value: value)

    def __call__(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        def narrowed(original: Any, wide: Any) -> Any:
            return torch.empty_like(original).copy_(wide) if isinstance(original, Tensor) else original

        args, kwargs = tree_map(narrowed, self._originals, _map((args, kwargs), lambda value: value))
        with _default_dtype(torch.float32):
            results = [*tensors_in((self._op(*args, **kwargs),)), *written_by(self._op, args, kwargs)]
        return [result.double() if _is_float(result) else result for result in results]


class Shadow(PlainDispatchMode):
    """Sample 0 is the plain float64 run, 1 and 2 push every error one way, and the rest are random.

    `fused` excuses an explicit cast that does not round. `flip_zeros` gives zeros random signs.
    """

    def __init__(self, sample: int, fused: bool, flip_zeros: bool, noisy: bool) -> None:
        super().__init__()
        self._sample, self._fused, self._flip_zeros = sample, fused, flip_zeros
        self._noisy = noisy and sample > 0
        self._random = random.Random(sample)
        self._generator = torch.Generator().manual_seed(sample)
        self._scale = 1 if sample < 12 else self._random.choice((0.5, 1, 2))
        self._as_eager = 0 if sample < 3 else self._random.choice((0, 0.25, 0.5))
        self._twins: dict[int, tuple[Tensor, Tensor]] = {}
        self._grain, self._room, self._cancelled = 1.0, 0.0, 0.0
        self._rounded = False
        self.jumps = self.reads_zero_signs = False

    @property
    def exact(self) -> bool:
        """After sample 0: whether the program has one right answer, in any order of accumulation."""
        return not self._rounded and self._room < self._grain

    def twin(self, tensor: Tensor) -> Tensor:
        key = storage_key(tensor)
        if key not in self._twins:
            flat = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())
            self._twins[key] = flat, flat.to(torch.float64 if _is_float(flat) else flat.dtype, copy=True)
        original, twin = self._twins[key]
        if original.dtype != tensor.dtype:
            if _is_float(original) or _is_float(tensor):
                raise Undecided("floats are read as another dtype")
            twin = twin.view(tensor.dtype)
        return twin.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = op._opname.strip("_") if op.namespace in ("aten", "prims") else ""
        if op.is_view or torch.Tag.inplace_view in op.tags or name in ("unsafe_view", "assert_async"):
            return op(*args, **kwargs)
        if name == "local_scalar_dense":
            return self._zero_signs(self.twin(args[0])).item()
        written = written_by(op, args, kwargs)
        for tensor in written:
            self.twin(tensor)  # made now, while the tensor still holds its old values
        real = _call_unless_random(op, args, kwargs)
        results = list(tensors_in((real,)))
        if not name:
            results += written
            op = _BlackBox(op, args, kwargs)
        if not results:
            return real
        operands = list(tensors_in((*args, *kwargs.values())))
        self._refuse_unspecified(name, args, kwargs)
        if name in READS_ZERO_SIGNS and not self.reads_zero_signs:
            self.reads_zero_signs = any(map(self._has_zero, args))
        self.jumps |= name in JUMPS or (any(map(_is_float, operands)) and not all(map(_is_float, results)))
        for result, shadow in zip(results, self._compute(op, name, args, kwargs, results[0]), strict=True):
            if shadow.shape != result.shape:
                raise Undecided("rounding can change a size")
            if self._sample == 0 and "empty" not in name:
                self._rounded |= not same_values(shadow, result).all()
            # One element for each place in memory, since a functional op can return a broadcast result.
            distinct = tuple(slice(None) if stride else slice(1) for stride in result.stride())
            self.twin(result)[distinct] = self._zero_signs(shadow)[distinct]
        return real

    def python_float(self, name: str, operands: Sequence[float], result: float) -> float:
        """torch.compile simplifies Python arithmetic as algebra, so `v - (v + 0.1)` becomes -0.1."""
        if not math.isfinite(result):
            return result
        self._rounded |= not all(abs(number) < 2**16 and number * 2**8 % 1 == 0 for number in (*operands, result))
        if not self._noisy:
            return result
        magnitude = sum(map(abs, operands)) if name in ADDITIONS else abs(result)
        sign = (1, -1)[self._sample - 1] if self._sample < 3 else self._random.choice((1, -1))
        return result + sign * self._scale * magnitude * sys.float_info.epsilon if magnitude else result

    def _has_zero(self, value: Any) -> bool:
        return bool(((value == 0) | (self.twin(value) == 0)).any() if isinstance(value, Tensor) else value == 0)

    def _refuse_unspecified(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if name in ("copysign", "signbit") and isinstance(args[-1], Tensor) and self.twin(args[-1]).isnan().any():
            raise Undecided("the sign of a NaN is observed")
        if name.startswith("upsample") and "nearest" not in name and not self.twin(args[0]).isfinite().all():
            raise Undecided("an infinity is interpolated, with weights that may be zero")
        if name == "topk" or (name == "sort" and not kwargs.get("stable")):
            dim = kwargs.get("dim", (*args, -1)[min(len(args), 2 if name == "topk" else 1)])
            ordered = torch.atleast_1d(args[0]).sort(dim).values.double().nan_to_num(math.pi)
            if (ordered.diff(dim=dim) == 0).any():
                raise Undecided("ties may come in any order")

    def _compute(self, op: Any, name: str, args: Any, kwargs: Any, like: Tensor) -> list[Tensor]:
        if self._noisy and self._random.random() < self._as_eager:
            narrow = _map((args, kwargs), lambda a: self._operand(a).to(a.dtype) if isinstance(a, Tensor) else a)
            return list(tensors_in((op(*narrow[0], **narrow[1]),)))
        dtypes = [tensor.dtype for tensor in (like, *tensors_in(args)) if _is_float(tensor)]
        args, kwargs = _map((args, kwargs), self._widen)
        if name in ("softmax", "log_softmax"):
            args[2] = False  # half_to_float
        with _default_dtype(torch.float64):
            if name in COMPARISONS and dtypes and self._noisy and self._random.random() < 0.3:
                args[0] = self._snap(args[0], args[1], max(torch.finfo(dtype).eps for dtype in dtypes))
            if name and (not _is_float(like) or name in SELECTIONS):
                results = list(tensors_in((op(*args, **kwargs),)))
                rounds = name in CASTS and not self._fused
                return [results[0].to(like.dtype)] if rounds else results
            if name in ADDITIONS | PRODUCT_SUMS | SUMS:
                return [self._accumulate(op, name, args, kwargs, like.dtype)]
            self._rounded = True
            elementary = name in ELEMENTARY and not kwargs.get("rounding_mode")
            # A custom op can round to its narrowest dtype anywhere inside.
            narrowest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float64)
            return self._approximate(op, args, kwargs, like.dtype if name else narrowest, elementary)

    def _accumulate(self, op: Any, name: str, args: Any, kwargs: Any, dtype: torch.dtype) -> Tensor:
        def size(value: Any) -> Any:
            return value.abs() if _is_float(value) else abs(value) if isinstance(value, float) else value

        operands = list(tensors_in(args))
        factors = {key: abs(value) for key, value in kwargs.items() if key in ("alpha", "beta", "value")}
        if name in ADDITIONS:
            alpha = abs(args[2]) if len(args) > 2 else factors.get("alpha", 1)
            left, right = (torch.as_tensor(term, dtype=torch.float64, device=args[0].device).abs() for term in args[:2])
            magnitude = (left + right) * max(alpha, 1)
        else:
            signless = [a.double() if isinstance(a, Tensor) and name in ("mul", "sum", "cumsum") else a for a in args]
            magnitude = op(*_map(signless, size), **(kwargs | factors)).abs()
        result: Tensor = op(*args, **kwargs)
        limits = torch.finfo(dtype)
        # Terms near the top of float64 overflow here too, where an infinite operand must not look the same.
        from_finite = magnitude.isfinite() | result.isfinite() | all(bool(each.isfinite().all()) for each in operands)
        if self._sample == 0:
            numbers = [a for a in (*args, *factors.values()) if isinstance(a, Tensor | float)]
            grains = list(map(_grain, numbers))
            self._grain = min(self._grain, math.prod(grains) if name in PRODUCT_SUMS or factors else min(grains))
            # A fusion can add this op's terms to an earlier op's before those have cancelled.
            self._room = max(self._room, (_largest(magnitude) + self._cancelled) * limits.eps / 2)
            self._cancelled += _largest(magnitude - result.abs())
            self._rounded |= name == "mean" or bool((from_finite & magnitude.isinf()).any())
        if not self._noisy:
            return result
        terms = 0 if torch.Tag.pointwise in op.tags else _terms(operands, result)
        error = _finite(magnitude) * (limits.eps + _accumulator(dtype).eps * terms / 8)
        if name in ADDITIONS and self._random.random() < 0.3:
            result = result.where(~(result.abs() <= 4 * error), 0.0)  # it may cancel exactly
        else:
            result = self._nudge(result, error, dtype)
        if name == "mul":
            return result
        total = magnitude * terms if name == "mean" else magnitude
        return self._overflow(result, from_finite & (total > limits.max))

    def _approximate(self, op: Any, args: Any, kwargs: Any, dtype: torch.dtype, elementary: bool) -> list[Tensor]:
        eps, wide = torch.finfo(dtype).eps, _accumulator(dtype)
        if self._noisy and not elementary:
            args = _map(args, lambda a: a + self._signs(a) * _finite(a) * eps if _is_float(a) else a)
        operands = list(filter(_is_float, tensors_in(args)))
        largest = max(map(_largest, operands), default=0.0) if self._noisy and not elementary else 0.0
        pointwise = torch.Tag.pointwise in op.tags
        scale = sum(_finite(operand).abs() for operand in operands) if pointwise and not elementary else largest

        def disturb(result: Tensor) -> Tensor:
            if not (self._noisy and _is_float(result)):
                return result
            terms = 0 if pointwise else _terms(operands, result)
            error = _finite(result).abs() * (eps + wide.eps * (1 + terms / 8)) + wide.eps * scale
            # Squares and sums inside the op can overflow although its result would not.
            too_large = torch.as_tensor(scale > math.sqrt(wide.max) / 256, device=result.device)
            return self._overflow(self._nudge(result, error, dtype), too_large)

        return list(map(disturb, tensors_in((op(*args, **kwargs),))))

    def _operand(self, tensor: Tensor) -> Tensor:
        twin = self._zero_signs(self.twin(tensor).clone())
        if self._noisy and _is_float(tensor) and self._sample % 4 == 3:  # GPUs may flush subnormals
            return twin * ~(twin.abs() < _accumulator(tensor.dtype).tiny)
        return twin

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return torch.float64
        if isinstance(value, float) and value == 0 and self._flip_zeros:
            return self._random.choice((0.0, -0.0))
        return self._operand(value) if isinstance(value, Tensor) else value

    def _signs(self, like: Tensor) -> Tensor | int:
        if self._sample < 3:
            return 1 if self._sample == 1 else -1
        return (torch.randint(2, like.shape, generator=self._generator) * 2 - 1).to(like.device)

    def _nudge(self, result: Tensor, error: Tensor, dtype: torch.dtype) -> Tensor:
        nudged = (result + self._signs(result) * self._scale * error).where(error > 0, result)
        rounds = self._sample >= 3 and self._random.random() < 0.3  # only rounding makes ties and exact hits
        return nudged.to(dtype).double() if rounds else nudged

    def _snap(self, left: Tensor, right: Any, eps: float) -> Tensor:
        right = torch.as_tensor(right, dtype=torch.float64, device=left.device)
        return torch.where((left - right).abs() <= 4 * eps * _finite(right).abs(), right, left)

    def _overflow(self, result: Tensor, where: Tensor) -> Tensor:
        if self._sample % 3 == 0 or not where.any():
            return result
        return result.where(~where, self._random.choice((math.inf, -math.inf, math.nan)))

    def _zero_signs(self, values: Tensor) -> Tensor:
        if not (self._flip_zeros and _is_float(values)):
            return values
        return values.where(values != 0, torch.zeros_like(values) * self._signs(values))


def _terms(operands: list[Tensor], result: Tensor) -> float:
    """About how many values go into one element of the result."""
    return max((max([*operand.shape, operand.numel() / max(result.numel(), 1)]) for operand in operands), default=1)
