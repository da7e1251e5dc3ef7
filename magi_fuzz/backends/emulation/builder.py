"""The interpreter's instructions, corrected where they differ from compiled code, with checked memory access."""

from collections.abc import Callable
from functools import partialmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, InterpreterOptions, TensorHandle

from . import libdevice
from .blocks import Array, handle_of, numbers_in
from .errors import EmulationLimit, KernelFault

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_RANGE_BITS = 52
_MIDDLE_OF_RANGE = 1 << (_RANGE_BITS - 1)


class Memory:
    """The storages that one launch may touch.

    Each pointer argument gets a vast address range of its own, so an access that overshoots one tensor is caught even
    where, on the host, it would land in another.
    """

    def __init__(self) -> None:
        # By the number of its range, with the argument that points into it.
        self._storages: dict[int, tuple[str, torch.UntypedStorage]] = {}

    def attach(self, argument: str, tensor: torch.Tensor) -> int:
        """Return the address by which the kernel knows the first element of `tensor`."""
        number = len(self._storages) + 1
        self._storages[number] = argument, tensor.untyped_storage()
        return _start_of(number) + int(tensor.storage_offset()) * tensor.element_size()

    def host_addresses(self, addresses: Array, mask: Array, width: int, access: str) -> Array:
        """Translate a block of addresses, checking `width` bytes at each one that is not masked off."""
        active = np.broadcast_to(mask, addresses.shape)
        numbers = addresses >> np.uint64(_RANGE_BITS)
        translated = np.zeros(addresses.shape, np.uint64)
        for number in map(int, np.unique(numbers[active])):
            if number not in self._storages:
                raise KernelFault(f"out-of-bounds {access} through a wild pointer")
            argument, storage = self._storages[number]
            lanes = active & (numbers == number)
            offsets = (addresses[lanes] - np.uint64(_start_of(number))).view(np.int64)
            for offset in (offsets.min(), offsets.max()):
                if not 0 <= offset <= storage.nbytes() - width:
                    raise KernelFault(
                        f"out-of-bounds {access} of element {offset // width} of {argument}, "
                        f"whose storage holds {storage.nbytes() // width}"
                    )
            translated[lanes] = offsets + storage.data_ptr()
        return translated


def _start_of(number: int) -> int:
    return (number << _RANGE_BITS) + _MIDDLE_OF_RANGE


class Builder(InterpreterBuilder):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        # As Inductor compiles: device assertions on, integer overflow unchecked.
        self.options = InterpreterOptions(debug=True, sanitize_overflow=False)
        self.memory = Memory()

    # Arithmetic. The stock methods compute on the bits of a bfloat16 and treat int1 as NumPy's bool.

    def constant(self, value: float, dtype: Any) -> Any:
        return handle_of(np.array([value]), dtype)

    def get_bf16(self, value: float) -> Any:
        return self.constant(value, tl.bfloat16)

    def get_all_ones_value(self, dtype: Any) -> Any:
        return self.constant(-1, dtype)

    def cast_impl(self, source: Any, dtype: Any) -> Any:
        return handle_of(numbers_in(source), dtype)

    def create_fp_to_fp(self, source: Any, dtype: Any, rounding: Any) -> Any:
        raise EmulationLimit("the interpreter lacks 8-bit floats and directed rounding")

    def unary_op(self, operand: Any, op: Callable[[Array], Array]) -> Any:
        return handle_of(op(numbers_in(operand)), operand.dtype)

    def binary_op(self, left: Any, right: Any, op: Callable[[Array, Array], Array]) -> Any:
        a, b = numbers_in(left), numbers_in(right)
        if op in _COMPARISONS:
            return TensorHandle(op(a, b), tl.int1)
        if a.dtype == bool:  # one-bit integers wrap: 1 + 1 is 0
            return handle_of(op(a.astype(np.uint8), b.astype(np.uint8)) & 1, tl.int1)
        return handle_of(op(a, b), left.dtype)

    def create_idiv(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, lambda a, b: (a - np.fmod(a, b)) // b)

    def create_ashr(self, left: Any, right: Any) -> Any:
        signed = f"i{left.data.itemsize}"
        return self.binary_op(left, right, lambda a, b: a.astype(signed) >> b.astype(signed))

    create_minnumf = partialmethod(binary_op, op=np.fmin)
    create_maxnumf = partialmethod(binary_op, op=np.fmax)

    def create_clampf(self, value: Any, low: Any, high: Any, nans: Any) -> Any:
        larger, smaller = (np.fmax, np.fmin) if nans == ir.PROPAGATE_NAN.NONE else (np.maximum, np.minimum)
        return self.binary_op(self.binary_op(value, low, larger), high, smaller)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        return handle_of(libdevice.fused_multiply_add(*map(numbers_in, (x, y, z))), z.dtype)

    def create_dot(self, a: Any, b: Any, total: Any, *precision: object) -> Any:
        return handle_of(np.matmul(numbers_in(a), numbers_in(b), dtype=total.data.dtype) + total.data, total.dtype)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], dtype: Any, is_pure: bool
    ) -> Any:
        return handle_of(libdevice.evaluate(symbol, [numbers_in(operand) for operand in operands]), dtype)

    def create_inline_asm(self, assembly: str, constraints: str, operands: list[Any], types: Any, *rest: Any) -> Any:
        result = handle_of(libdevice.evaluate_ptx(assembly, [numbers_in(operand) for operand in operands]), types[0])
        return SimpleNamespace(get_result=lambda index: result)

    # Memory. The stock methods trust raw host pointers.

    def create_masked_load(self, pointers: Any, mask: Any, *rest: Any, **keywords: Any) -> Any:
        return super().create_masked_load(self._checked(pointers, mask, "load"), mask, *rest, **keywords)

    def create_masked_store(self, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
        return super().create_masked_store(self._checked(pointers, mask, "store"), values, mask, *rest)

    def create_atomic_cas(self, pointers: Any, *rest: Any) -> Any:
        return super().create_atomic_cas(self._checked(pointers, self.get_int1(True), "atomic"), *rest)

    def create_atomic_rmw(self, op: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
        host_pointers = self._checked(pointers, mask, "atomic")
        if op == ir.ATOMIC_OP.FADD and values.dtype.primitive_bitwidth == 16:
            return self._add_half_precision(host_pointers, values, mask)
        # The interpreter's atomics ignore strides, and would read past the end of a broadcast operand.
        dense = (TensorHandle(each.data.copy(order="C"), each.dtype) for each in (host_pointers, values, mask))
        return super().create_atomic_rmw(op, *dense, *rest)

    def _add_half_precision(self, pointers: Any, values: Any, mask: Any) -> Any:
        """Add in rounds, each of which takes one lane for each address."""
        before = handle_of(np.zeros(values.data.shape), values.dtype)
        waiting = mask.data.copy()
        while waiting.any():
            lanes = np.flatnonzero(waiting)
            chosen = np.zeros(waiting.shape, bool)
            chosen.flat[lanes[np.unique(pointers.data.flat[lanes], return_index=True)[1]]] = True
            round_mask = TensorHandle(chosen, tl.int1)
            before = super().create_masked_load(pointers, round_mask, before, None, None, False)
            super().create_masked_store(pointers, self.create_fadd(before, values), round_mask, None, None)
            waiting &= ~chosen
        return before

    def _checked(self, pointers: Any, mask: Any, access: str) -> Any:
        width = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        return TensorHandle(self.memory.host_addresses(pointers.data, mask.data, width, access), pointers.dtype)

    def create_assert(self, condition: Any, message: str) -> None:
        if not condition.data.all():
            raise KernelFault(f"device-side assertion failed: {message}")
