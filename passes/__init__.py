"""Sound FX graph passes. They need only torch, so they can be used without the fuzzer."""

from magi_fuzz.passes.constant_folding import ConstantFolding
from magi_fuzz.passes.defer_size_check import DeferSizeCheck
from magi_fuzz.passes.remove_item import RemoveItem
from magi_fuzz.passes.reshape_remove import ReshapeRemove

BUILT_IN = {
    "remove-item": RemoveItem,
    "defer-size-check": DeferSizeCheck,
    "constant-folding": ConstantFolding,
    "reshape-remove": ReshapeRemove,
}

__all__ = ["BUILT_IN", "ConstantFolding", "DeferSizeCheck", "RemoveItem", "ReshapeRemove"]
