"""Sound FX graph passes. They need only torch, so they can be used without the fuzzer."""

from magi_fuzz.passes.remove_item import RemoveItem

BUILT_IN = {"remove-item": RemoveItem}

__all__ = ["BUILT_IN", "RemoveItem"]
