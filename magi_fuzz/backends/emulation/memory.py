"""Bounds checks.

Each pointer argument gets a vast address range of its own, so an access that overshoots one tensor is caught even
where, on the host, it would land in another.
"""

import numpy as np
import torch

from .blocks import Array
from .errors import KernelFault

_RANGE_BITS = 52
_MIDDLE_OF_RANGE = 1 << (_RANGE_BITS - 1)


class Memory:
    """The storages that one launch may touch."""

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
