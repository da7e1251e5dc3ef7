"""Imported once by the fork server, so that a fresh worker costs milliseconds and not seconds."""

import gc
import os

# Threads do not survive a fork, and each worker has a core to itself.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
gc.disable()

import torch  # noqa: E402, F401

# Importing the compiler stack asks the driver about GPUs, and CUDA does not survive a fork once it has been asked.
if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))):
    import magi_fuzz.campaign.service  # noqa: F401

gc.freeze()
gc.enable()
