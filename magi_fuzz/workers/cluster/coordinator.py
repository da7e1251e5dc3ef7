"""A Dask cluster as a fleet. The slots, the triage and the corpus all stay here; only jobs travel."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import logging
import pickle
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import distributed
from distributed.comm.addressing import parse_address
from distributed.comm.registry import get_backend

from magi_fuzz.errors import UsageError
from magi_fuzz.settings import Settings
from magi_fuzz.workers.cluster import agent, shipping
from magi_fuzz.workers.messages import Pending, Request
from magi_fuzz.workers.worker import WORKERS_PER_GPU, Abandoned, Fleet, Host, HostLost, Setup, Worker

_CONNECT_SECONDS, _LOOK_EVERY, _POLL_SECONDS, _LEAVING_SECONDS = 10, 1.0, 0.25, 0.4
_GPU = "GPU"


def _check_versions(host: RemoteHost) -> None:
    def versions() -> dict[str, str] | str:  # nested, so that it is sent whole, to a machine that may lack magi-fuzz
        try:
            return dict(importlib.import_module("magi_fuzz.workers.cluster.agent").versions())
        except ImportError as error:
            return str(error)

    if isinstance(theirs := host.ask(versions), str):
        raise UsageError(f"the Dask worker {host.address} cannot import magi-fuzz: {theirs}")
    for name, version in agent.versions().items():
        if theirs[name] != version:
            raise UsageError(
                f"the Dask worker {host.address} has {name} {theirs[name]}, and this machine has {version}; "
                "install the same on both, or what is found there may not replay here"
            )


class RemoteHost(Host):
    """One Dask worker, with a slot for each of its threads."""

    # A task costs the scheduler some milliseconds, so they are made long.
    slice_seconds = 1.0

    def __init__(self, client: Any, address: str, threads: int, gpus: int, device: str) -> None:
        self._client, self.address, self._threads, self._gpus, self._device = client, address, threads, gpus, device
        self.run, self.numbers = secrets.token_hex(8), itertools.count()
        self.is_lost = False
        self._renewed = time.monotonic()
        self._renewal: Any = None

    def new_worker(self, setup: Setup, give_up: Callable[[], bool]) -> Worker:
        return _RemoteWorker(self, setup, give_up)

    def device(self, asked: str) -> str:
        return asked if self._gpus else "cpu"

    def seats(self, devices: tuple[str, ...], wanted: int | None) -> list[str]:
        if devices != ("cpu",) and ":" not in self._device:  # the plan has those of another machine
            devices = tuple(f"cuda:{index}" for index in range(self._gpus))
        count = min(self._threads, WORKERS_PER_GPU * self._gpus or self._threads, wanted or self._threads)
        return [devices[n % len(devices)] for n in range(count)]

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (distributed.KilledWorker, distributed.CancelledError, OSError, RuntimeError):
            self.is_lost = True
        if self.is_lost:
            raise HostLost

    def submit(self, task: Callable[..., Any], *arguments: Any) -> Any:
        resources = {_GPU: 1 / WORKERS_PER_GPU} if self._gpus else None
        with self._reaching():
            return self._client.submit(task, *arguments, workers=[self.address], resources=resources, pure=False)

    def outcome(self, future: Any) -> Any:
        """Pending until the task has ended. Dask would keep a lost worker's task waiting for ever."""
        with self._reaching(), self._client.as_current(), contextlib.suppress(TimeoutError):
            distributed.wait(future, _POLL_SECONDS)
            if future.status == "error":
                return future.result()
            # Not future.result(): a Client fetches in shared batches, so a silent worker would fail the others' too.
            gather = self._client.scheduler.gather
            reply = self._client.sync(gather, keys=[future.key], callback_timeout=_CONNECT_SECONDS)
            if reply["status"] == "OK":
                return reply["data"][future.key]
        return Pending()

    def ask(self, task: Callable[..., Any], *arguments: Any) -> Any:
        future = self.submit(task, *arguments)
        while isinstance(answer := self.outcome(future), Pending):
            pass
        return answer

    def renew_lease(self) -> None:
        if time.monotonic() - self._renewed > agent.LEASE_SECONDS / 4:
            with contextlib.suppress(HostLost):  # the future is kept, or Dask would cancel the task
                self._renewed, self._renewal = time.monotonic(), self.submit(agent.renew, self.run)

    def close(self) -> None:
        self.is_lost = True


class _RemoteWorker(Worker):
    host: RemoteHost

    def __init__(self, host: RemoteHost, setup: Setup, give_up: Callable[[], bool]) -> None:
        super().__init__(host, setup, give_up)
        self._number: int | None = None
        self._future: Any = None

    def exchange(self, request: Request | None) -> Any:
        host = self.host
        if self._number is None:
            self._number = next(host.numbers)
        if self._future is None:
            sent = request and pickle.dumps(request)
            self._future = host.submit(agent.exchange, host.run, self._number, self.setup, sent)
        if isinstance(answer := host.outcome(self._future), Pending):
            return answer
        self._future, reply = None, pickle.loads(answer)
        if isinstance(reply, Abandoned):  # the Dask worker has started afresh at the same address
            host.is_lost = True
            raise HostLost
        return reply

    def needs_restart(self) -> bool:
        return self._number is not None and bool(self.host.ask(agent.needs_restart, self.host.run, self._number))

    def close(self) -> None:
        number, self._number, self._future = self._number, None, None
        if number is None:
            return
        self.life += 1
        if not self.give_up():  # at the end of a run, the whole host is left at once
            with contextlib.suppress(HostLost):
                self.host.ask(agent.dismiss, self.host.run, number)


class Cluster(Fleet):
    def __init__(self, settings: Settings) -> None:
        self._settings, self._shipment = settings, shipping.pack(settings)
        self._client: Any = None
        self._hosts: dict[str, RemoteHost] = {}
        self._uses_gpus: bool | None = None
        self._arrived: list[Host] = []
        self._notes: list[str] = []
        self._refusal: Exception | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _workers(self) -> dict[str, Any]:
        address = str(self._settings.cluster)
        try:
            if self._client is None:
                logging.getLogger("distributed").setLevel(logging.CRITICAL)
                get_backend(parse_address(address)[0])  # a Client that fails on this takes 20 s to be collected
                self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            workers: dict[str, Any] = self._client.scheduler_info(n_workers=-1)["workers"]
        except (OSError, ValueError, RuntimeError, AttributeError) as error:
            raise UsageError(f"cannot reach the Dask scheduler at {address}: {error}") from None
        return workers

    def _gpus_of(self, workers: Mapping[str, Any]) -> dict[str, int]:
        """For each worker that the run can use. The first workers settle whether it is a run on GPUs."""
        device = self._settings.device
        gpus = {address: int(worker["resources"].get(_GPU, 0)) for address, worker in workers.items()}
        if self._uses_gpus is None and gpus:
            if device.startswith("cuda") and not any(gpus.values()):
                raise UsageError(f"--device {device} was asked for, but no Dask worker has --resources {_GPU}=N")
            self._uses_gpus = device != "cpu" and any(gpus.values())
        return {each: count for each, count in gpus.items() if count} if self._uses_gpus else dict.fromkeys(gpus, 0)

    def _admit(self, host: RemoteHost) -> None:
        try:
            _check_versions(host)
            host.ask(agent.arrive, host.run, self._shipment, self._settings.memory)
            self._arrived.append(host)
        except HostLost:
            pass
        except Exception as error:
            self._refusal = error

    def _look(self) -> None:
        workers = self._workers()
        for address, host in list(self._hosts.items()):
            if host.is_lost or address not in workers:
                self._hosts.pop(address).close()
                self._notes.append(f"The Dask worker {address} was lost, and the run went on without it.")
            else:
                host.renew_lease()
        for address, gpus in self._gpus_of(workers).items():
            if address not in self._hosts and not self._closed.is_set():
                host = RemoteHost(self._client, address, workers[address]["nthreads"], gpus, self._settings.device)
                self._hosts[address] = host
                threading.Thread(target=self._admit, args=(host,), daemon=True).start()

    def _watch(self) -> None:
        try:
            self._look()
            while not self._closed.wait(_LOOK_EVERY):
                self._look()
        except Exception as error:
            self._refusal = error

    def newcomers(self, notes: list[str]) -> list[Host]:
        if self._refusal is not None:
            raise self._refusal
        notes += [self._notes.pop(0) for _ in range(len(self._notes))]
        return [self._arrived.pop(0) for _ in range(len(self._arrived))]

    def _leave(self) -> None:
        hosts = list(self._hosts.values())
        for host in hosts:
            host.close()
        with contextlib.suppress(OSError, RuntimeError):  # a worker that does not hear cleans up when its lease ends
            self._client.run(agent.leave, *(host.run for host in hosts), on_error="ignore")
            self._client.close()

    def close(self) -> None:
        self._closed.set()
        if self._client is not None:
            (leaving := threading.Thread(target=self._leave, daemon=True)).start()
            leaving.join(_LEAVING_SECONDS)
