"""Runs any PyTorch code a second time in float64, with the errors that rounding could make.

Every storage has a float64 twin, and every ATen call is repeated on the twins. Views, mutation and
backward passes therefore need no rules of their own.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from magi_fuzz.oracles.difference import Undecided
from magi_fuzz.oracles.rounding.noise import Call, Noise, is_float, map_arguments
from magi_fuzz.oracles.rounding.twins import Twins, distinct_elements, is_inexact, widened
from magi_fuzz.oracles.rounding.unspecified import Unknown, everywhere, reached, unspecified
from magi_fuzz.program import semantics
from magi_fuzz.program.defined import PlainDispatchMode, tensors_in, with_memory, written_by
from magi_fuzz.program.tensors import is_plain_tensor, is_quantised, random_states, same_values

DRAWS_RANDOM_NUMBERS = "the program draws random numbers"
_SIZE_CHANGES = "rounding can change a size"
# A tensor that stands for those of several ranks asks for its sizes through the dispatcher.
_COMPUTE_NOTHING = semantics.names(
    """unsafe_view assert_async dim size stride is_contiguous sym_size sym_stride sym_numel sym_storage_offset
    sym_is_contiguous"""
)


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def _with_written(results: Any, written: Sequence[Tensor]) -> list[Tensor]:
    found = list(tensors_in((results,)))
    return found + [tensor for tensor in written if not any(tensor is each for each in found)]


class _Call:
    """An op that also returns what it writes to. With `like`, it runs in the dtypes of those arguments."""

    def __init__(self, op: Any, name: str, like: Any = None) -> None:
        self._op, self._like = op, like
        self.is_pointwise = bool(name) and torch.Tag.pointwise in op.tags

    def __call__(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        def narrowed(original: Any, wide: Any) -> Any:
            if not isinstance(original, Tensor):
                return original
            # With its strides, since a fused kernel may need them aligned.
            like, distinct = original.new_empty_strided(original.shape, original.stride()), distinct_elements(original)
            like[distinct] = wide[distinct]
            return like

        if self._like is not None:
            args, kwargs = tree_map(narrowed, self._like, map_arguments((args, kwargs), lambda value: value))
        with _default_dtype(torch.float64 if self._like is None else torch.float32):
            results = _with_written(self._op(*args, **kwargs), written_by(self._op, args, kwargs))
        return results if self._like is None else list(map(widened, results))


class _ScaledProduct:
    """`_scaled_mm` has no float64 kernel."""

    is_pointwise = False

    def __call__(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        left, right, left_scale, right_scale, *others = args
        product = (left * left_scale) @ (right * right_scale)
        return [product + others[0] if others and others[0] is not None else product]


def _has_plain_scales(args: Any) -> bool:
    """One for each operand, or for each row and column, and none for the result."""
    return all(max(scale.shape, default=1) == scale.numel() for scale in args[2:4]) and (*args, None, None)[5] is None


def _working(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a result of this dtype is computed."""
    return torch.float32 if is_quantised(dtype) else dtype


class Shadow(PlainDispatchMode):
    """Sample 0 is the plain float64 run, 1 and 2 push every error one way, and the rest are random.

    `fused` excuses an explicit cast that does not round. `flip_zeros` gives zeros random signs.
    """

    def __init__(self, sample: int, fused: bool, flip_zeros: bool, noisy: bool) -> None:
        super().__init__()
        self._sample, self._fused, self._flip_zeros = sample, fused, flip_zeros
        self._noise, self._twins = Noise(sample, noisy and sample > 0), Twins()
        # Of the op in hand.
        self._has_exact_operands = False
        self.jumps = self.reads_zero_signs = self.sizes_depend_on_data = False
        # Why nothing is known from some point on: an unknown value became a size or a Python number.
        self.lost_track = ""
        # The widest step of the quantised dtypes that results were rounded to, as a share of a value.
        self.quantum = 0.0

    @property
    def exact(self) -> bool:
        """After sample 0: whether the program has one right answer, in any order of accumulation."""
        return self._noise.exact

    def twin(self, tensor: Tensor) -> Tensor:
        return self._twins.values(tensor)

    def unknown(self, value: Any) -> Unknown | None:
        if isinstance(value, Tensor):
            return self._twins.unknown(value)
        return (torch.tensor(True), self.lost_track) if self.lost_track else None

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        args, kwargs = with_memory(op, args), kwargs or {}
        name = op._opname.strip("_") if op.namespace in ("aten", "prims") else ""
        if op.is_view or torch.Tag.inplace_view in op.tags or name in _COMPUTE_NOTHING or op.namespace == "prim":
            return op(*args, **kwargs)
        operands = list(tensors_in((*args, *kwargs.values())))
        if any(tensor.is_meta for tensor in operands) or str(kwargs.get("device")) == "meta":
            return op(*args, **kwargs)
        if not all(map(is_plain_tensor, operands)):
            raise Undecided("rounding cannot be followed through a sparse or quantised tensor, or a subclass")
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.intersection(op.tags):
            self._note_escape(name, operands)
        if name == "local_scalar_dense":
            return self._zero_signs(self.twin(args[0])).item()
        written, self._has_exact_operands = written_by(op, args, kwargs), all(map(self._twins.is_given, operands))
        for tensor in written:
            self._twins.keep(tensor)
        # Attention has the tag too, and draws nothing without dropout.
        states = random_states() if not name or torch.Tag.nondeterministic_seeded in op.tags else None
        # It runs in its own dtypes, so no sample would show what it gives if that overflow is avoided.
        doubt = "an overflow reaches a custom op" if not name and any(map(self._has_overflowed, operands)) else ""
        real = op(*args, **kwargs)
        if results := _with_written(real, written):
            is_random = states is not None and states != random_states()
            self._follow(op, name, args, kwargs, results, DRAWS_RANDOM_NUMBERS if is_random else doubt)
        return real

    def _has_overflowed(self, tensor: Tensor) -> bool:
        if not is_float(tensor):
            return False
        # Not by its real values: those of a fresh buffer are garbage.
        twin = self.twin(tensor)
        return bool((twin.isfinite() & widened(twin.to(tensor.dtype)).isinf()).any())

    def _note_escape(self, name: str, operands: list[Tensor]) -> None:
        if name == "index":
            operands = [index for index in operands[1:] if index.dtype == torch.bool]
        self.sizes_depend_on_data |= bool(operands)
        for _, reason in filter(None, map(self._twins.unknown, operands)):
            self.lost_track = reason

    def _follow(self, op: Any, name: str, args: Any, kwargs: Any, results: list[Tensor], doubt: str) -> None:
        if name in semantics.READS_ZERO_SIGNS and not self.reads_zero_signs:
            self.reads_zero_signs = any(map(self._has_zero, args))
        has_floats = any(map(is_inexact, tensors_in((*args, *kwargs.values()))))
        self.jumps |= name in semantics.JUMPS or (has_floats and not all(map(is_inexact, results)))
        unknown = unspecified(name, args, kwargs, results, self._twins)
        for position, (mask, why) in reached(op, name, args, kwargs, results, self._twins).items():
            unknown[position] = (mask | unknown[position][0] if position in unknown else mask), why
        shadows, cancelled, reason = list(map(widened, results)), None, doubt or self.lost_track
        if not reason:
            try:
                computed, cancelled = self._compute(op, name, args, kwargs, results)
            except Exception as error:  # as where a nudged value has become an index out of range
                reason = f"the float64 run of {op} failed: {error}"
            else:
                if [each.shape for each in computed] == [each.shape for each in results]:
                    shadows = [widened(each) if each._is_zerotensor() else each for each in computed]
                else:
                    reason = self.lost_track = _SIZE_CHANGES
        for position, (result, shadow) in enumerate(zip(results, shadows, strict=True)):
            if name in semantics.UNINITIALISED:  # or garbage would set the size of errors in the op that fills it
                shadow = torch.zeros_like(shadow)
            elif is_quantised(result.dtype):
                shadow = self._quantised(shadow, result.dtype)
            if self._sample == 0 and "empty" not in name and not same_values(shadow, widened(result)).all():
                self._noise.has_rounded = True
            unspecified_part = everywhere(reason, result) if reason else unknown.get(position)
            self._twins.set(result, self._zero_signs(shadow), None if reason else cancelled, unspecified_part)

    def _quantised(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """No compiler skips this rounding."""
        limits, values = torch.finfo(dtype), values.double()
        self.jumps, self.quantum = True, max(self.quantum, limits.eps)
        return widened(values.where(values.isinf(), values.clamp(limits.min, limits.max)).to(dtype))

    def python_float(self, name: str, operands: Sequence[float], result: float) -> float:
        """torch.compile simplifies Python arithmetic as algebra, so `v - (v + 0.1)` becomes -0.1."""
        if not math.isfinite(result):
            return result
        if not all(abs(number) < 2**16 and number * 2**8 % 1 == 0 for number in (*operands, result)):
            self._noise.has_rounded = True
        magnitude = sum(map(abs, operands)) if name in semantics.ADDITIONS else abs(result)
        return self._noise.nudged_number(result, magnitude * sys.float_info.epsilon)

    def _has_zero(self, value: Any) -> bool:
        is_zero = ((widened(value) == 0) | (self.twin(value) == 0)).any() if isinstance(value, Tensor) else value == 0
        return bool(is_zero)

    def _compute(
        self, op: Any, name: str, args: Any, kwargs: Any, real: list[Tensor]
    ) -> tuple[list[Tensor], Tensor | None]:
        """The results, and for the first what has cancelled on the way to it."""
        noise, originals = self._noise, map_arguments((args, kwargs), lambda value: value)
        in_own_dtypes = _Call(op, name, originals)
        cancelled = [self._twins.cancelled(each) if is_float(each) else None for each in args]
        like = real[0]
        tensors, dtype = [like, *tensors_in(args)], _working(like.dtype)
        dtypes = [_working(tensor.dtype) for tensor in tensors if is_inexact(tensor)]
        args, kwargs = map_arguments((args, kwargs), self._widen)
        if noise.runs_as_eager() and name not in semantics.EXTREMES:
            return in_own_dtypes(*args, **kwargs), None
        if name in ("softmax", "log_softmax"):
            args[2] = False  # half_to_float
        call: Call = _Call(op, name)
        if name in semantics.COMPARISONS and dtypes and not self._has_exact_operands:
            args[0] = noise.snapped(args[0], args[1], max(torch.finfo(dtype).eps for dtype in dtypes))
        if name and (not is_inexact(like) or name in semantics.SELECTIONS):
            results = call(*args, **kwargs)
            if name in semantics.CASTS and not self._fused:
                results = [results[0].to(like.dtype)]
            keeps_terms = name in semantics.CASTS or name in ("clone", "neg")
            return results, cancelled[name == "copy"] if keeps_terms else None
        accumulates = name in semantics.ADDITIONS | semantics.PRODUCT_SUMS | semantics.SUMS
        if name == "scaled_mm":
            call, accumulates = _ScaledProduct(), _has_plain_scales(args)
        if accumulates and not any(tensor.is_complex() for tensor in tensors):
            result, left = noise.accumulated(call, name, args, kwargs, cancelled, dtype)
            return [result], left
        # A custom op may have no float64 kernel, and can round to its narrowest dtype anywhere inside.
        narrowest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float64)
        if name:
            with contextlib.suppress(RuntimeError):  # so may one of torch's, such as CUDA's fused attention
                roundings = 0 if self._has_exact_operands and name in semantics.STEPS else 1
                return noise.approximated(_Call(op, name), name, args, kwargs, cancelled, dtype, roundings), None
        # Those roundings may push a quantised result to its next value, which no error added afterwards would.
        quantises = any(is_quantised(each.dtype) or not is_inexact(each) for each in real)
        roundings = noise.random.choice((1, 2, 4)) if quantises else 1
        return noise.approximated(in_own_dtypes, name, args, kwargs, cancelled, narrowest, roundings), None

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return torch.float64
        if isinstance(value, float) and value == 0 and self._flip_zeros:
            return self._noise.random.choice((0.0, -0.0))
        if isinstance(value, Tensor):
            return self._noise.flushed(self._zero_signs(self.twin(value)), value.dtype)
        return value

    def _zero_signs(self, values: Tensor) -> Tensor:
        if not (self._flip_zeros and is_float(values)):
            return values
        return values.where(values != 0, torch.zeros_like(values) * self._noise.signs(values))
