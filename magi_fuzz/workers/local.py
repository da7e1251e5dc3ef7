"""Worker processes on this machine: starting them, watching them, and saying what killed them."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from magi_fuzz.backends.registry import backend_named
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.settings import DEFAULT_MEMORY, Settings
from magi_fuzz.trial.verdict import Failure, Phase, Suspect
from magi_fuzz.workers.fork_server import Forked, start_server
from magi_fuzz.workers.heartbeat import Heartbeat
from magi_fuzz.workers.messages import NO_DEVICE, POISONED, Pending, Request
from magi_fuzz.workers.scratch import Caches, Scratch
from magi_fuzz.workers.worker import WORKERS_PER_GPU, Abandoned, Fleet, Host, Setup, Worker, WorkerDied

_POLL_SECONDS = 0.1
_MOST_WORKERS = 8
# A worker is replaced when it has grown by this much since it was warm.
_WARM_AFTER_SECONDS, _TOLERATED_GROWTH = 45.0, 256 << 20
# Old kernels are seldom needed again, while a searcher writes little and has much to lose.
_COMPILER_CACHE_SECONDS = 600.0
_CULPRITS = {Phase.PASS: "the pass", Phase.REWRITTEN: "the rewritten graph"}


class LocalHost(Host):
    """`memory` is the most bytes that one worker may hold."""

    slice_seconds = 0.25

    def __init__(self, root: Path, memory: int = DEFAULT_MEMORY, scratch: Scratch | None = None) -> None:
        self.root, self.memory, self.scratch = root, memory, scratch or Scratch()
        self.running: set[LocalWorker] = set()
        self.is_closed = False
        self._caches: dict[str, Caches] = {}

    def new_worker(self, setup: Setup, give_up: Callable[[], bool]) -> LocalWorker:
        backend = backend_named(setup.backend)
        # What an emulator compiles must never be taken for real GPU code.
        name = "emulated" if backend.emulates else "stock" if backend.compiles else "search"
        caches = Caches(self.scratch.path / name, _COMPILER_CACHE_SECONDS if backend.compiles else math.inf)
        return LocalWorker(self, setup, self._caches.setdefault(name, caches), give_up)

    def seats(self, devices: tuple[str, ...], wanted: int | None) -> list[str]:
        limit = _MOST_WORKERS if devices == ("cpu",) else WORKERS_PER_GPU * len(devices)
        return [devices[n % len(devices)] for n in range(wanted or min(len(os.sched_getaffinity(0)), limit))]

    def close(self) -> None:
        was_open, self.is_closed = not self.is_closed, True
        for worker in list(self.running):
            worker.kill()
        if was_open:
            self.scratch.close()


class LocalWorker(Worker):
    host: LocalHost

    def __init__(self, host: LocalHost, setup: Setup, caches: Caches, give_up: Callable[[], bool]) -> None:
        super().__init__(host, setup, give_up)
        self._caches = caches
        self._process: Forked | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def _start(self) -> Forked:
        self._folder = Path(tempfile.mkdtemp(prefix="worker-", dir=self.host.scratch.path))
        self._heartbeat = Heartbeat(self._folder / "heartbeat")
        self._cache = self._caches.take()
        caches = {"TORCHINDUCTOR_CACHE_DIR": self._cache / "inductor", "TRITON_CACHE_DIR": self._cache / "triton"}
        environment = {name: str(folder) for name, folder in caches.items()}
        if self.setup.device == NO_DEVICE:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        process = Forked(
            self.setup.hash_seed, environment, (self._folder, self.host.root, self.setup.device), self.host.libraries
        )
        self.host.running.add(self)
        self._born, self._warm_bytes = time.monotonic(), 0
        return process

    def exchange(self, request: Request | None) -> Any:
        if self.host.is_closed or (request is None and self._process is None):
            return Abandoned()
        process = self._process = self._process or self._start()
        try:
            if request is not None:
                self._heartbeat.clear()
                process.connection.send(request)
            if wait([process.connection, process.sentinel], _POLL_SECONDS):
                return process.connection.recv() if process.connection.poll() else self._death(process)
        except (EOFError, OSError):
            return self._death(process)
        deadline, seconds, _ = self._heartbeat.state()
        if time.monotonic() > deadline:
            return self._blamed(Difference("hang", f"does not finish in {seconds:g} s", "a result", "still running"))
        if self._own_bytes() > self.host.memory:
            how = f"takes more than {self.host.memory / 2**30:g} GiB of memory"
            # Elsewhere the program's own tensors may be the reason.
            if self._heartbeat.state()[2] is not Phase.PASS:
                return WorkerDied(f"{how} (see --memory)", None, is_users=True)
            return self._blamed(Difference("crash", how, "a result", how, cause="memory"))
        return Pending()

    def _own_bytes(self) -> int:
        """Resident, and not part of a mapped library."""
        try:
            _, resident, shared, *_ = map(int, Path(f"/proc/{self.pid}/statm").read_text().split())
        except OSError:
            return 0
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")

    def needs_restart(self) -> bool:
        if self._process is None:
            return False
        if time.monotonic() - self._born > _WARM_AFTER_SECONDS:
            self._warm_bytes = self._warm_bytes or self._own_bytes()
        has_grown = self._warm_bytes > 0 and self._own_bytes() > self._warm_bytes + _TOLERATED_GROWTH
        return self._caches.is_spent(self._cache) or has_grown

    def _death(self, process: Forked) -> WorkerDied:
        code = process.exit_code(2) or 0
        last_words = self._folder / "last-words"
        said = last_words.read_text(errors="replace").strip() if last_words.exists() else ""
        if said.startswith(POISONED):
            how, cause = f"breaks the GPU context: {said.splitlines()[0].removeprefix(POISONED)}", "CUDA"
        elif code < 0:
            how, cause = f"dies of {signal.Signals(-code).name}", signal.Signals(-code).name
        else:
            how, cause = f"ends the process with exit code {code}", "exit"
        return self._blamed(Difference("crash", how, "a result", "\n".join(said.splitlines()[:6]) or how, cause=cause))

    def _blamed(self, end: Difference) -> WorkerDied:
        """On whatever was running."""
        self.kill()
        if (phase := self._heartbeat.state()[2]) is Phase.OURS:
            # On a GPU, it ran one of their ops.
            return WorkerDied(end.title, None, end.cause == "CUDA", self._heartbeat.case_if_any())
        if phase is Phase.SETUP:
            return WorkerDied(f"{end.title} in a target's `before` or `accepts`", None, is_users=True)
        case = self._heartbeat.case()
        difference = replace(end, title=f"{_CULPRITS.get(phase, case.target.compiler)} {end.title}")
        failure = Failure(difference, case.target.blame, phase, fatal=True)
        return WorkerDied(end.title, Suspect(case, failure))

    def kill(self) -> None:
        """Any thread may."""
        if process := self._process:
            for send in (os.killpg, os.kill):  # at first it has no group
                with contextlib.suppress(ProcessLookupError):
                    send(process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        process, self._process = self._process, None
        if process is None:
            return
        self.life += 1
        self.host.running.discard(self)
        process.exit_code()
        process.close()
        self._heartbeat.close()
        self._caches.release(self._cache)
        shutil.rmtree(self._folder, ignore_errors=True)


class OneMachine(Fleet):
    def __init__(self, settings: Settings) -> None:
        self._host = LocalHost(settings.root, settings.memory)
        self._unseen: list[Host] = [self._host]
        # Each slot has a hash seed of its own, and their servers can load side by side.
        for hash_seed in range(1 if settings.file else len(self._host.seats(("cpu",), settings.workers))):
            start_server(hash_seed)

    def newcomers(self, notes: list[str]) -> list[Host]:
        hosts, self._unseen = self._unseen, []
        return hosts

    def close(self) -> None:
        self._host.close()
