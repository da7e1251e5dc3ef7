"""A fuzzer for PyTorch compiler passes. Importing this package does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from magi_fuzz.program.data import Program

if TYPE_CHECKING:
    from magi_fuzz.generators.strategies import programs

__all__ = ["Program", "programs"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name == "programs":
        from magi_fuzz.generators.strategies import programs

        return programs
    raise AttributeError(f"module 'magi_fuzz' has no attribute {name!r}")
