"""Sound passes over FX graphs and over kernels. They need only torch and `kir`, so they work without the fuzzer."""

from magi_fuzz.passes.constant_folding import ConstantFolding
from magi_fuzz.passes.defer_size_check import DeferSizeCheck
from magi_fuzz.passes.kernel.dead_stores import DeadStoreRemove
from magi_fuzz.passes.kernel.hoist import LoopHoist
from magi_fuzz.passes.kernel.unroll import LoopUnroll
from magi_fuzz.passes.kernel.unswitch import LoopUnswitch
from magi_fuzz.passes.remove_item import RemoveItem
from magi_fuzz.passes.reshape_remove import ReshapeRemove

BUILT_IN = {
    "remove-item": RemoveItem,
    "defer-size-check": DeferSizeCheck,
    "constant-folding": ConstantFolding,
    "reshape-remove": ReshapeRemove,
}

KERNEL_PASSES = {
    "loop-unroll": LoopUnroll,
    "loop-hoist": LoopHoist,
    "loop-unswitch": LoopUnswitch,
    "dead-store-remove": DeadStoreRemove,
}

__all__ = [
    "BUILT_IN",
    "KERNEL_PASSES",
    "ConstantFolding",
    "DeadStoreRemove",
    "DeferSizeCheck",
    "LoopHoist",
    "LoopUnroll",
    "LoopUnswitch",
    "RemoveItem",
    "ReshapeRemove",
]
