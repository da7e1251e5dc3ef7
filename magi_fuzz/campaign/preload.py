"""Imported once by the fork server, so that a fresh worker costs milliseconds and not seconds."""

import gc
import os

# Threads do not survive a fork, and each worker has a core to itself.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
# SymPy's own 1,000 expressions do not last from one compile to the next.
os.environ.setdefault("SYMPY_CACHE_SIZE", "20000")
gc.disable()

import torch  # noqa: E402, F401

# Importing the compiler stack asks the driver about GPUs, and CUDA does not survive a fork once it has been asked.
if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))):
    import magi_fuzz.campaign.service  # noqa: F401

gc.freeze()
# A compile makes many objects that live until it ends, and collecting early only walks them again.
gc.set_threshold(50_000, 10, 10)
gc.enable()
