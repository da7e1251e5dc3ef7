"""Remembers which vector instructions work here. Inductor finds out by building and loading a program for each set.

Nothing else outlives a run: a kernel or a graph from an earlier run could hide a fault in making it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import torch
from torch._inductor import cpu_vec_isa

_check_build = cpu_vec_isa.VecISA.check_build


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "magi-fuzz", "vector-probes").expanduser()


def _remembered(isa: Any, code: str) -> bool:
    """Only a success is kept. Inductor asks only about what the processor has, so the key need not name that."""
    # The fingerprint has the versions of the C++ compiler and of torch.
    key = repr((cpu_vec_isa._get_isa_dry_compile_fingerprint(isa.build_arch_flags()), torch.__file__, code))
    name = hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError, RuntimeError):
        if (_folder() / name).exists():
            return True
    if works := bool(_check_build(isa, code)):
        with contextlib.suppress(OSError, RuntimeError):  # there may be no home folder
            _folder().mkdir(parents=True, exist_ok=True)
            (_folder() / name).touch()
    return works


@functools.cache
def remember_probes() -> None:
    cpu_vec_isa.VecISA.check_build = _remembered  # type: ignore[method-assign, assignment]
