"""Imported once by the fork server, so that a fresh worker costs milliseconds and not seconds."""

import gc
import os
import signal
import threading

# Threads do not survive a fork, and each worker has a core to itself.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
# SymPy's own 1,000 expressions do not last from one compile to the next.
os.environ.setdefault("SYMPY_CACHE_SIZE", "20000")


def _import_torch() -> None:
    import torch  # noqa: F401

    # Importing the compiler stack asks the driver about GPUs, and CUDA does not survive a fork once it has been asked.
    if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))):
        import magi_fuzz.campaign.service  # noqa: F401


def _end_if_orphaned(parent: int) -> None:
    """The import takes seconds, during which the server would not notice that the run has ended."""
    while not _imported.wait(0.1):
        if os.getppid() != parent:
            os._exit(0)


_imported = threading.Event()
_watcher = threading.Thread(target=_end_if_orphaned, args=(os.getppid(),), daemon=True)
_watcher.start()
_on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_IGN)
gc.disable()
try:
    _import_torch()
finally:
    _imported.set()
    _watcher.join()
    signal.signal(signal.SIGINT, _on_ctrl_c)
    gc.freeze()
    # A compile makes many objects that live until it ends, and collecting early only walks them again.
    gc.set_threshold(50_000, 10, 10)
    gc.enable()
