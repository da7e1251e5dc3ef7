"""A disposable worker process, as its parent sees it."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from magi_fuzz.campaign.flight import Flight
from magi_fuzz.errors import InternalError, UsageError
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.trial.verdict import Case, Failure, Outcome, Phase, Suspect, Verdict

_POLL_SECONDS = 0.1
_SUBJECTS = {Phase.PASS: "the pass", Phase.REWRITTEN: "the rewritten graph"}
_starting = threading.Lock()


class Abandoned(Exception):
    """The caller stopped waiting, and the worker was ended."""


class WorkerDied(Exception):
    """`suspect` is None if it died outside the code under test."""

    def __init__(self, how: str, suspect: Suspect | None) -> None:
        super().__init__(how)
        self.suspect = suspect

    @property
    def verdict(self) -> Verdict:
        if self.suspect is None:
            return Verdict(Outcome.UNDECIDED, reason=f"the worker {self} outside the code under test")
        failure, fired = self.suspect.failure, bool(self.suspect.case.target.passes)
        return Verdict(Outcome.FAILED, failure, fired=fired, compiled=failure.phase is Phase.COMPILER)


def _serve(connection: Connection, folder: Path, root: Path, caches: Path) -> None:
    os.setpgrp()  # so that Ctrl-C reaches only the parent, and ending a worker ends its compilers
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(caches / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(caches / "triton")
    from magi_fuzz.campaign.service import serve

    serve(connection, folder, root)


class Worker:
    """Starts on its first call, and again after it has died. Workers with one `caches` share compiled code."""

    def __init__(self, root: Path, caches: Path, give_up: Callable[[], bool] = lambda: False) -> None:
        self._root, self._caches, self.give_up = root, caches, give_up
        self._process: BaseProcess | None = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def _start(self) -> BaseProcess:
        self._caches.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="worker-", dir=self._caches))
        self._flight = Flight(self._folder / "flight")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["magi_fuzz.campaign.preload"])
        self._connection, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._folder, self._root, self._caches))
        with _starting:
            process.start()
        theirs.close()
        return process

    def call(self, job: str, *arguments: Any) -> Any:
        """Runs a method of `Service`. Raises WorkerDied, Abandoned, or the job's UsageError or InternalError."""
        if self.give_up():
            raise Abandoned
        process = self._process = self._process or self._start()
        self._flight.clear()
        try:
            self._connection.send((job, arguments))
            while not wait([self._connection, process.sentinel], _POLL_SECONDS):
                if self.give_up():
                    self.close()
                    raise Abandoned
                if time.monotonic() > self._flight.state()[0]:
                    raise self._death(process, hung=True)
            if not self._connection.poll():
                raise EOFError
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._death(process, hung=False) from None
        if isinstance(reply, UsageError | InternalError):
            raise reply
        return reply

    def judge(self, case: Case, timeout: float, explain: bool = False) -> Verdict:
        """Through the real torch.compile, with the worker's death as one more way to fail."""
        try:
            verdict: Verdict = self.call("judge", case, timeout, explain)
        except WorkerDied as death:
            return death.verdict
        return verdict

    def _death(self, process: BaseProcess, hung: bool) -> WorkerDied:
        process.join(0 if hung else 2)
        _, seconds, phase = self._flight.state()
        last_words = self._folder / "last-words"
        said = last_words.read_text(errors="replace").strip() if last_words.exists() else ""
        code = process.exitcode or 0
        if hung:
            how, cause = f"does not finish in {seconds:g} s", ""
        elif said.startswith("CUDA"):
            how, cause = f"breaks the GPU context: {said.splitlines()[0]}", "CUDA"
        elif code < 0:
            how, cause = f"dies of {signal.Signals(-code).name}", signal.Signals(-code).name
        else:
            how, cause = f"ends the process with exit code {code}", "exit"
        suspect = None
        if phase is not Phase.OURS:
            case = self._flight.case()
            actual = "still running" if hung else "\n".join(said.splitlines()[:6]) or how
            difference = Difference(
                "hang" if hung else "crash",
                f"{_SUBJECTS.get(phase, case.target.compiler)} {how}",
                "a result",
                actual,
                cause=cause,
            )
            suspect = Suspect(
                case, Failure(difference, "pass" if case.target.passes else "compiler", phase, fatal=True)
            )
        self.close()
        return WorkerDied(how, suspect)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is None or process.pid is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        process.close()
        self._connection.close()
        self._flight.close()
