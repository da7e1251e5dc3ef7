"""The tasks that run inside a Dask worker. They drive worker processes there, just as a local run does."""

from __future__ import annotations

import importlib.metadata
import pickle
import sys
import threading
import time
from typing import Any

from magi_fuzz import __version__
from magi_fuzz.errors import classified
from magi_fuzz.workers.cluster import shipping
from magi_fuzz.workers.local import LocalHost, LocalWorker
from magi_fuzz.workers.messages import Pending
from magi_fuzz.workers.scratch import Scratch
from magi_fuzz.workers.worker import HostLost, Setup

# A task ends after this long, so that the coordinator can stop a job, or save what it has so far.
_TASK_SECONDS = 1.5
# A run that says nothing for this long has been killed.
LEASE_SECONDS = 60.0


class _Visit:
    """One run's presence on this machine."""

    def __init__(self, shipment: shipping.Shipment, memory: int) -> None:
        scratch = Scratch()
        self.shipment, self.mount = shipment, scratch.path / "mount"
        shipment.unpack(self.mount)
        self.host = LocalHost(shipping.mounted(shipment.root, self.mount), memory, scratch)
        self.workers: dict[int, LocalWorker] = {}
        self.heard = time.monotonic()


_visits: dict[str, _Visit] = {}


def versions() -> dict[str, str]:
    """Without a build's tag, as in 2.11.0+cu128, since a coordinator needs no CUDA."""
    torch = importlib.metadata.version("torch").partition("+")[0]
    return {"magi-fuzz": __version__, "torch": torch, "Python": "{}.{}".format(*sys.version_info)}


def arrive(run: str, shipment: shipping.Shipment, memory: int) -> None:
    _visits[run] = visit = _Visit(shipment, memory)

    def expire() -> None:
        while run in _visits and time.monotonic() - visit.heard < LEASE_SECONDS:
            time.sleep(1)
        leave(run)

    threading.Thread(target=expire, daemon=True).start()


def renew(run: str) -> None:
    if visit := _visits.get(run):
        visit.heard = time.monotonic()


def leave(*runs: str) -> None:
    for run in runs:
        if visit := _visits.pop(run, None):
            visit.host.close()


def _exchange(worker: LocalWorker, request: Any) -> object:
    end, best = time.monotonic() + _TASK_SECONDS, None
    while isinstance(reply := worker.exchange(request), Pending):
        request, best = None, reply.best or best
        if time.monotonic() > end:
            return Pending(best)
    return reply


def exchange(run: str, number: int, setup: Setup, request: bytes | None) -> bytes:
    """Both ways as bytes, or Dask would look through every program for tasks."""
    if (visit := _visits.get(run)) is None:
        return pickle.dumps(HostLost())
    try:
        worker = visit.workers.setdefault(number, visit.host.new_worker(setup, lambda: False))
        reply = _exchange(worker, request and shipping.inbound(pickle.loads(request), visit.mount, visit.shipment))
    except Exception as error:
        reply = classified(error)
    return pickle.dumps(shipping.outbound(reply, visit.mount))


def needs_restart(run: str, number: int) -> bool:
    return run in _visits and number in _visits[run].workers and _visits[run].workers[number].needs_restart()


def dismiss(run: str, number: int) -> None:
    if run in _visits and (worker := _visits[run].workers.pop(number, None)):
        worker.close()
