"""The inside of a fork server. It imports torch once, so that a fresh worker costs milliseconds and not seconds."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from magi_fuzz.workers.fork_server import NUMBER

# Threads do not survive a fork, and each worker has a core to itself.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# SymPy's own 1,000 expressions do not last from one compile to the next.
_DEFAULTS = {"SYMPY_CACHE_SIZE": "20000"}
_LARGEST_REQUEST = 1 << 20


def _has_gpu() -> bool:
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")))


def _import_torch() -> None:
    import torch  # noqa: F401

    # Importing the compiler stack asks the driver about GPUs, and CUDA does not survive a fork once it has been asked.
    if not _has_gpu():
        import magi_fuzz.workers.service  # noqa: F401


def _import_libraries(request: bytes) -> None:
    """Every finding takes two fresh workers, and each would import them again."""
    names = [name for name in pickle.loads(request)[-1] if name not in sys.modules]
    for name in () if _has_gpu() else names:
        with contextlib.suppress(Exception):  # the worker will say what is wrong with it
            importlib.import_module(name)
        gc.freeze()


def _load() -> None:
    os.environ.update(_DEFAULTS | dict(os.environ) | _ONE_THREAD)
    parent, is_loaded = os.getppid(), threading.Event()

    def end_if_orphaned() -> None:
        """The import takes seconds, during which the server would not notice that the run has ended."""
        while not is_loaded.wait(0.1):
            if os.getppid() != parent:
                os._exit(0)

    (watcher := threading.Thread(target=end_if_orphaned, daemon=True)).start()
    gc.disable()
    _import_torch()
    is_loaded.set()
    watcher.join()
    gc.freeze()
    # A compile makes many objects that live until it ends, and collecting early only walks them again.
    gc.set_threshold(50_000, 10, 10)
    gc.enable()


def _become_worker(request: bytes, connection: int, lifeline: int) -> None:
    os.setpgrp()  # so that ending a worker ends its compilers
    # The kernel kills this process group when the parent's pipe closes. A thread could not, during a loop in C.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        return
    with contextlib.suppress(OSError):  # if the machine runs out of memory, a worker should go, and not the run
        Path("/proc/self/oom_score_adj").write_text("1000")
    folder, sys.path[:], environment, arguments, _ = pickle.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(_DEFAULTS | environment | _ONE_THREAD)
    from magi_fuzz.workers.service import serve

    serve(Connection(connection), *arguments)


def _tell(status: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(status, NUMBER.pack(number))


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _load()
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    statuses: dict[int, int] = {}
    while True:
        ready = select.select([requests.fileno(), woken], [], [])[0]
        if woken in ready:
            os.read(woken, 4096)
        while statuses and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if (status := statuses.pop(ended[0], None)) is not None:
                _tell(status, os.waitstatus_to_exitcode(ended[1]))
                os.close(status)
        if requests.fileno() not in ready:
            continue
        request, files, *_ = socket.recv_fds(requests, _LARGEST_REQUEST, 3)
        if not request:
            os._exit(0)
        connection, status, lifeline = files
        _import_libraries(request)
        if not (pid := os.fork()):
            try:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for file in (requests.detach(), woken, wake, status, *statuses.values()):
                    os.close(file)
                os.set_inheritable(connection, False)
                _become_worker(request, connection, lifeline)
            finally:
                os._exit(1)
        os.close(connection)
        os.close(lifeline)
        statuses[pid] = status
        _tell(status, pid)
