"""Skip work that cannot change a kernel or a result."""

import contextlib
import gc

from torch._inductor.codecache import CacheBase
from torch.utils import _triton
from triton import knobs

from magi_fuzz.backends.shortcuts import shortcuts

from .errors import replace

_for_good = contextlib.ExitStack()


def take() -> None:
    _for_good.enter_context(shortcuts())
    # Only caches read these, and each hashes the whole Triton installation.
    replace(CacheBase, "get_system", staticmethod(lambda: {"hash": "emulated"}))
    replace(_triton, "triton_hash_with_backend", lambda: "emulated")
    # Line tables serve debuggers.
    replace(knobs.compilation, "disable_line_info", True)
    # Each full collection would walk all of torch's long-lived objects.
    gc.freeze()
