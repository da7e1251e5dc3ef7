"""A fuzzer for PyTorch compiler passes. Importing this package does not import torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from magi_fuzz.errors import FaultFound, NothingTested, UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.targets.target import Target

if TYPE_CHECKING:
    from magi_fuzz.api import check, fuzz, import_program
    from magi_fuzz.generators.strategies import kernels, programs

__all__ = [
    "FaultFound",
    "NothingTested",
    "Program",
    "Target",
    "UsageError",
    "check",
    "fuzz",
    "import_program",
    "kernels",
    "programs",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'magi_fuzz' has no attribute {name!r}")
    module = "generators.strategies" if name in ("kernels", "programs") else "api"
    return getattr(importlib.import_module(f"magi_fuzz.{module}"), name)
