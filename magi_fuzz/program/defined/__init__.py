"""Refuses what eager leaves undefined. It watches ATen calls, so it holds for every spelling of an op."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from magi_fuzz.program.ops import written_parameters
from magi_fuzz.program.semantics import RUNNING_STATISTICS, UNDEFINED, UNINITIALISED, Undefined
from magi_fuzz.program.tensors import bytes_touched, is_quantised, same_values, significant_strides, storage_key

_MOST_ELEMENTS = 1 << 23


class UndefinedBehaviour(Exception):
    pass


class PlainDispatchMode(TorchDispatchMode):
    """A mode that never runs under Dynamo, and so skips the costly wrapper that hides it from Dynamo."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def with_memory(op: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Forward-mode gradients make zeros with no memory behind them. Under a mode, a kernel may be given those."""
    if op.is_view or not any(isinstance(each, Tensor) and each._is_zerotensor() for each in args):
        return args
    return tuple(
        each.new_zeros(each.shape) if isinstance(each, Tensor) and each._is_zerotensor() else each for each in args
    )


def written_by(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    if len(args) > 5 and args[5] is True and op._opname.strip("_") in RUNNING_STATISTICS:
        return list(tensors_in(args[3:5]))
    if not op._schema.is_mutable:
        return []
    given = (args[at] if at < len(args) else kwargs.get(each.name) for at, each in written_parameters(op._schema))
    return list(tensors_in(given))


def overlaps_itself(tensor: Tensor) -> bool:
    """Conservative: interleaved dimensions count as overlapping."""
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1:
            if stride < reach:
                return True
            reach += stride * (size - 1)
    return False


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype


def _unsafe_write(op: Any, target: Tensor, operands: list[Tensor]) -> str | None:
    if torch.Tag.inplace_view in op.tags:
        return None
    if overlaps_itself(target):
        return "a write through overlapping memory"
    elementwise = torch.Tag.pointwise in op.tags or op is torch.ops.aten.copy_.default
    del operands[next(position for position, operand in enumerate(operands) if operand is target)]
    for operand in operands:
        if not (operand.numel() and target.numel()) or storage_key(operand) != storage_key(target):
            continue
        if elementwise and _layout(operand) == _layout(target):
            continue
        if torch.isin(bytes_touched(operand), bytes_touched(target)).any():
            return "an in-place op reading an operand that overlaps its result"
    return None


def _out_of_range(source: Any, dtype: torch.dtype | None) -> Tensor | None:
    """The elements that have no defined cast to `dtype`, if it is a cast that can fail."""
    if dtype is None or not isinstance(source, Tensor | float):
        return None
    source = source.real if isinstance(source, Tensor) and source.is_complex() else source
    if is_quantised(dtype):  # kernels saturate, and so does eager for some dtypes and releases
        wide = torch.as_tensor(source, dtype=torch.float64).detach()
        return ~wide.to(dtype).double().isfinite() & ~wide.isnan()
    if (
        dtype.is_floating_point
        or dtype.is_complex
        or dtype == torch.bool
        or (isinstance(source, Tensor) and not source.is_floating_point())
    ):
        return None
    wide, limits = torch.as_tensor(source, dtype=torch.float64), torch.iinfo(dtype)
    return ~((wide >= limits.min) & (wide < float(limits.max + 1)))


def _out_of_range_cast(source: Any, dtype: torch.dtype | None) -> bool:
    return (found := _out_of_range(source, dtype)) is not None and bool(found.any())


def _cast_into(self: Tensor, source: Any, *_: Any, **__: Any) -> bool:
    return _out_of_range_cast(source, self.dtype)


def _integer_division(left: Any, right: Any, rounding_mode: str | None = "floor", **_: Any) -> bool:
    dtype = torch.result_type(left, right)
    if rounding_mode is None or dtype.is_floating_point or dtype == torch.bool:
        return False
    left, right = torch.as_tensor(left).to(dtype), torch.as_tensor(right).to(dtype)
    overflows = dtype.is_signed and ((left == torch.iinfo(dtype).min) & (right == -1)).any()
    return bool(overflows or (right == 0).any())


def _oversized_shift(value: Any, amount: Any, **_: Any) -> bool:
    amount = torch.as_tensor(amount).long()
    return bool(((amount < 0) | (amount >= 8 * torch.as_tensor(value).element_size())).any())


def _repeats(positions: Tensor) -> bool:
    return bool(positions.unique().numel() < positions.numel())


def _scatter_repeats(self: Tensor, dim: int, index: Tensor, *_: Any, reduce: str | None = None, **__: Any) -> bool:
    return reduce is None and bool((index.sort(dim).values.diff(dim=dim) == 0).any()) if index.dim() else False


def _put_repeats(self: Tensor, indices: list[Tensor | None], _: Any, accumulate: bool = False, *__: Any) -> bool:
    positions = torch.arange(self.numel(), device=self.device).view(self.shape)
    return not accumulate and _repeats(torch.ops.aten.index(positions, indices))


def _is_only_for_host(left: Tensor, right: Tensor, *_: Any, **__: Any) -> bool:
    return bool(right.shape[0] % 16 or right.shape[1] % 16 or not (left.is_contiguous() and right.t().is_contiguous()))


def _has_other_channels(x: Tensor, *others: Any, **named: Any) -> bool:
    return x.dim() < 2 or any(each.numel() != x.shape[1] for each in tensors_in((*others, *named.values())))


def _attends_past_the_end(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> bool:
    return key.shape[:3] != value.shape[:3] or query.shape[:1] != key.shape[:1]


def _is_unsorted(sequence: Tensor, *_: Any, sorter: Tensor | None = None, **__: Any) -> bool:
    ordered = sequence if sorter is None else sequence.gather(-1, sorter)
    return bool(
        ordered.dim() and not (ordered.isnan().logical_not().all() & (ordered[..., 1:] >= ordered[..., :-1]).all())
    )


def _wrongly_assumes_unique(elements: Any, tests: Any, assume_unique: bool = False, **_: Any) -> bool:
    return assume_unique and any(map(_repeats, tensors_in((elements, tests))))


def _unpools_twice(x: Tensor, indices: Tensor, size: list[int], *_: Any, **__: Any) -> bool:
    return _scatter_repeats(x, -1, indices.flatten(-len(size)))


def _copy_overlaps(x: Tensor, *_: Any, **__: Any) -> bool:
    """Eager writes to a copy that has the same strides, unless one of them is zero."""
    return overlaps_itself(x) and all(stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1)


def _samples_outside(x: Tensor, kernel: Any, size: Any, samples: Tensor, **_: Any) -> bool:
    return not ((samples >= 0) & (samples < 1)).all()


def _reads_outside(x: Tensor, indices: list[Tensor | None], *_: Any, **__: Any) -> bool:
    pairs = zip(x.shape, indices, strict=False)
    return any(index is not None and bool(((index < -size) | (index >= size)).any()) for size, index in pairs)


_NORMS = "native_batch_norm native_batch_norm_legit native_batch_norm_legit_no_training"
_NORMS += " native_batch_norm_legit_functional batch_norm_no_update batch_norm_with_update"
# Only the functions in front of these kernels check sizes.
_UNCHECKED = "sizes with which the kernel reads past the end of a tensor"
_BAD_CAST, _BAD_DIVISION = "an out-of-range cast", "an integer division by zero, or one that overflows"
_DUPLICATES = "duplicate indices in a scatter"
for _ops, _reason, _when in (
    ("copy fill", _BAD_CAST, _cast_into),
    ("masked_fill", _BAD_CAST, lambda self, mask, value, **_: _cast_into(self, value)),
    ("floor_divide remainder fmod", _BAD_DIVISION, _integer_division),
    ("div", _BAD_DIVISION, lambda left, right, rounding_mode=None, **_: _integer_division(left, right, rounding_mode)),
    ("bitwise_left_shift bitwise_right_shift lshift rshift ilshift irshift", "an oversized shift", _oversized_shift),
    ("scaled_mm", "sizes or layouts that no GPU's _scaled_mm takes", _is_only_for_host),
    (_NORMS, _UNCHECKED, _has_other_channels),
    ("scaled_dot_product_flash_attention_for_cpu", _UNCHECKED, _attends_past_the_end),
    ("scatter", _DUPLICATES, _scatter_repeats),
    ("index_put index_put_impl", _DUPLICATES, _put_repeats),
    ("put", _DUPLICATES, lambda x, at, _, accumulate=False: not accumulate and _repeats(at % max(x.numel(), 1))),
    ("max_unpool2d max_unpool3d", _DUPLICATES, _unpools_twice),
    ("searchsorted", "a search in what is not sorted", _is_unsorted),
    ("bucketize", "a search in what is not sorted", lambda x, boundaries, **_: _is_unsorted(boundaries)),
    ("isin", "`assume_unique` of values that repeat", _wrongly_assumes_unique),
    ("fractional_max_pool2d fractional_max_pool3d", "random samples outside [0, 1)", _samples_outside),
    ("unsafe_index unsafe_index_put", "an index that is out of range and is not checked", _reads_outside),
    ("ctc_loss", "a label that is no class", lambda x, labels, *_: ((labels < 0) | (labels >= x.shape[-1])).any()),
    ("grid_sampler_2d grid_sampler_3d", "a grid that is not finite", lambda x, grid, *_: not grid.isfinite().all()),
    ("slice_scatter select_scatter diagonal_scatter", "a write through overlapping memory", _copy_overlaps),
    ("index_copy", _DUPLICATES, lambda self, dim, index, *_, **__: _repeats(index)),
):
    UNDEFINED.update(dict.fromkeys(_ops.split(), Undefined(_reason, _when)))


def promised_results(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor] | None:
    """The op's results without their values, or None if it needs values."""

    def to_meta(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    try:
        args, kwargs = tree_map_only(Tensor, to_meta, (args, kwargs))
        return list(tensors_in((op(*args, **kwargs),)))
    except Exception:
        return None


def _fake_kernel_refuses(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """As against one that is absent or needs values, and so may fail on any call."""
    if not torch._library.simple_registry.singleton.find(op._name).fake_impl.kernel:
        return False
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    args, kwargs = tree_map_only(Tensor, lambda each: mode.from_tensor(each.detach()), (args, kwargs))
    try:
        with mode:
            op(*args, **kwargs)
    except Exception as error:
        return "no fake impl" not in str(error)
    return False


def _is_as_promised(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> bool:
    def form(tensor: Tensor) -> tuple[Any, ...]:
        return tensor.shape, tensor.dtype, significant_strides(tensor)

    if (promised := promised_results(op, args, kwargs)) is None:
        return not _fake_kernel_refuses(op, args, kwargs)
    return list(map(form, promised)) == list(map(form, tensors_in((result,))))


def _explodes(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A long column times a long row would take gigabytes, so such a result is sized before it is made."""
    sizes = [tensor.numel() for tensor in tensors_in(args)]
    if math.prod(sizes) <= _MOST_ELEMENTS:
        return False
    if op._opname.startswith("_scaled_dot_product") and "backward" not in op._opname:  # its scores are no result
        return bool(args[0].shape[-2] * args[1].shape[-2] > _MOST_ELEMENTS)
    return any(tensor.numel() > max(_MOST_ELEMENTS, *sizes) for tensor in promised_results(op, args, kwargs) or ())


class DefinedOnly(PlainDispatchMode):
    """Raises UndefinedBehaviour before the offending op runs. Uninitialised memory is made to hold `garbage`.

    With `masks_casts`, so is what a cast to a wide integer leaves undefined. Models compute that, and then mask it.
    """

    def __init__(self, garbage: int = 0, masks_casts: bool = False) -> None:
        super().__init__()
        self._garbage, self._masks_casts = garbage, masks_casts
        # What has been given garbage.
        self.unspecified = ""

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        args, kwargs = with_memory(op, args), kwargs or {}
        name = op._opname.strip("_") if op.namespace == "aten" else ""
        if name in UNINITIALISED:
            self.unspecified = self.unspecified or "uninitialised memory"
            return op(*args, **kwargs).fill_(self._garbage)
        if _explodes(op, args, kwargs):
            raise MemoryError(f"{name} would make more than {_MOST_ELEMENTS:,} elements")
        for target in written_by(op, args, kwargs):
            if reason := _unsafe_write(op, target, list(tensors_in((*args, *kwargs.values())))):
                raise UndefinedBehaviour(reason)
        if (rule := UNDEFINED.get(name or op._schema.name)) and rule.when(*args, **kwargs):
            raise UndefinedBehaviour(rule.reason)
        reads_values = not name.endswith("_like") and not name.startswith("new_")
        if reads_values and args and _out_of_range_cast(args[0], kwargs.get("dtype")):
            if not (self._masks_casts and name == "to_copy" and kwargs["dtype"] in (torch.int32, torch.int64)):
                raise UndefinedBehaviour(_BAD_CAST)
            # Real hardware gives one of these three.
            self.unspecified, limits = _BAD_CAST, torch.iinfo(kwargs["dtype"])
            garbage = (0, limits.min, limits.max)[self._garbage]
            return op(*args, **kwargs).masked_fill_(_out_of_range(args[0], kwargs["dtype"]), garbage)
        result = op(*args, **kwargs)
        if not name and not _is_as_promised(op, args, kwargs, result):
            raise UndefinedBehaviour(
                f"the fake kernel of {op} refuses the call, or promises another shape, dtype or layout"
            )
        return result


def run_defined(run: Callable[[], Sequence[Any]]) -> None:
    """`run` gives all that a call leaves behind. Raises UndefinedBehaviour, or whatever it does."""
    with (mode := DefinedOnly(masks_casts=True)):
        first = list(tensors_in(run()))
    for garbage in (1, 2) if mode.unspecified else ():
        with DefinedOnly(garbage, masks_casts=True):
            pairs = zip(first, tensors_in(run()), strict=True)
        if not all(a.shape == b.shape and same_values(a, b).all() for a, b in pairs):
            raise UndefinedBehaviour(f"a result depends on {mode.unspecified}")


def check_scalar(value: Any) -> None:
    """Python's integers are unbounded, but a captured graph's are 64 bits wide."""
    if isinstance(value, complex) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        raise UndefinedBehaviour("a Python number that no graph can hold")
