"""A fuzzer for PyTorch compiler passes. Importing this package does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from magi_fuzz.program.data import Program

if TYPE_CHECKING:
    from magi_fuzz.generators.strategies import kernels, programs

__all__ = ["Program", "kernels", "programs"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name in ("kernels", "programs"):
        from magi_fuzz.generators import strategies

        return getattr(strategies, name)
    raise AttributeError(f"module 'magi_fuzz' has no attribute {name!r}")
