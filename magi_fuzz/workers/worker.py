"""A disposable worker as a run sees it, whether on this machine or in a cluster."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

from magi_fuzz.backends.registry import EAGER
from magi_fuzz.errors import UsageError
from magi_fuzz.reduce.identity import can_be_explained
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import Case, Explanation, Outcome, Phase, Suspect, Verdict
from magi_fuzz.workers.messages import Pending, Plan, Request

if TYPE_CHECKING:
    from magi_fuzz.workers.service import Service

WORKERS_PER_GPU = 4
# Once a pass is known to hang, waiting out the full timeout for each smaller program would eat the budget.
SHORT_TIMEOUT = 0.25
LONGEST_EXPLAINING = 30.0


def timeout_for(suspect: Suspect, usual: float) -> float:
    """For the programs that are made from it."""
    return SHORT_TIMEOUT if suspect.failure.kind == "hang" and suspect.failure.phase is Phase.PASS else usual


@dataclass(frozen=True)
class Setup:
    """What is fixed when a worker's process starts."""

    backend: str = EAGER
    # Chosen before the pass is imported, which may make tensors.
    device: str = "cpu"
    hash_seed: int = 0


class Abandoned(Exception):
    """The caller stopped waiting, and the worker was ended."""


class HostLost(Abandoned):
    """The worker's machine left the cluster, which says nothing about the case."""


class WorkerDied(Exception):
    """`suspect` is None if it died outside the code under test, which may still be for the user to mend.

    `case` is then the one that it last took up, if any.
    """

    def __init__(self, how: str, suspect: Suspect | None, is_users: bool = False, case: Case | None = None) -> None:
        super().__init__(how, suspect, is_users, case)
        self.how, self.suspect, self.is_users, self.case = how, suspect, is_users, case

    def __str__(self) -> str:
        return self.how

    @property
    def verdict(self) -> Verdict:
        if self.suspect is None:
            return Verdict(Outcome.UNDECIDED, reason=f"the worker {self}, outside the code under test")
        failure, fired = self.suspect.failure, self.suspect.failure.blame == "pass"
        return Verdict(Outcome.FAILED, failure, fired=fired, compiled=failure.phase is Phase.COMPILER)


class Closing(ABC):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...


class Host(Closing):
    """A machine that starts workers for one project."""

    # The longest that a search should go on before it reports.
    slice_seconds: float
    # Installed modules that its workers will need.
    libraries: tuple[str, ...] = ()

    def worker(self, backend: str = EAGER, give_up: Callable[[], bool] = lambda: False, **setup: Any) -> Worker:
        return self.new_worker(Setup(backend, **setup), give_up)

    @abstractmethod
    def new_worker(self, setup: Setup, give_up: Callable[[], bool]) -> Worker: ...

    def device(self, asked: str) -> str:
        """What `--device` means here."""
        return asked

    @abstractmethod
    def seats(self, devices: tuple[str, ...], wanted: int | None) -> list[str]:
        """The device of each slot that should run here. `devices` are the plan's."""


class Fleet(Closing):
    """Where a run's hosts come from."""

    @abstractmethod
    def newcomers(self, notes: list[str]) -> list[Host]:
        """The hosts that have come since the last call. What the user should know is added to `notes`."""


@dataclass(frozen=True)
class _Remote:
    """Stands for a worker's Service, so that mypy checks every message although the parent never imports that."""

    call: Callable[..., Any]

    def __getattr__(self, job: str) -> Callable[..., Any]:
        return functools.partial(self.call, job)


class Worker(Closing):
    """Starts on its first call, and again after it has died or been closed."""

    def __init__(self, host: Host, setup: Setup, give_up: Callable[[], bool]) -> None:
        self.host, self.setup, self.give_up = host, setup, give_up
        # It changes whenever what the process held in memory is lost.
        self.life = 0

    @abstractmethod
    def exchange(self, request: Request | None) -> Any:
        """Sends the request, if any, and waits a moment. Gives Pending, the reply, or an exception to raise."""

    @abstractmethod
    def needs_restart(self) -> bool:
        """Whether its memory or its compile cache has grown so that it should be replaced."""

    def another(self, **changes: Any) -> Worker:
        """A fresh one on the same host."""
        return self.host.new_worker(replace(self.setup, **changes), self.give_up)

    def fresh_for(self, case: Case, **changes: Any) -> Worker:
        return self.another(backend=case.backend, hash_seed=case.hash_seed or 0, **changes)

    def jobs(self, meanwhile: Callable[[Pending], None] = lambda news: None) -> Service:
        """Its methods run in the worker, and raise WorkerDied, Abandoned, or the job's UsageError or InternalError."""
        return cast("Service", _Remote(functools.partial(self._call, meanwhile)))

    def _call(self, meanwhile: Callable[[Pending], None], job: str, *arguments: Any) -> Any:
        if self.give_up():
            raise Abandoned
        reply = self.exchange((job, arguments))
        try:
            while isinstance(reply, Pending):
                if self.give_up():
                    raise Abandoned
                meanwhile(reply)
                reply = self.exchange(None)
        except BaseException:
            self.close()  # or the next call would get this one's reply
            raise
        if isinstance(reply, WorkerDied):
            self.close()
            # The signal that stops a run may have reached the worker too.
            if self.give_up():
                raise Abandoned
        if isinstance(reply, Exception):
            raise reply
        return reply

    def plan(self, settings: Settings, usable: Sequence[str] = ()) -> Plan:
        """Raises UsageError for whatever would keep a run from starting."""
        try:
            return self.jobs().plan(settings, usable)
        except WorkerDied as death:
            if death.suspect is not None:
                target = death.suspect.case.target
                remedy = f"If that is its stage, give --stage {target.stage}, and the fault will be shrunk and saved"
                raise UsageError(f"the worker {death} in a trial of {target}. {remedy}") from None
            raise UsageError(f"the worker {death} while loading {', '.join(settings.specs)}") from None

    def judge(self, case: Case, timeout: float, explain: bool = False) -> Verdict:
        """Through the real torch.compile, with the worker's death as one more way to fail."""
        fits = case.hash_seed in (None, self.setup.hash_seed) and not case.earlier
        try:
            with contextlib.nullcontext(self) if fits else self.fresh_for(case) as worker:
                return worker.jobs().judge(case, timeout, explain)
        except WorkerDied as death:
            return death.verdict

    def explanation(self, suspect: Suspect, seconds: float, timeout: float) -> Explanation | None:
        """None if there can be none, or if a neighbour ended the worker."""
        if not can_be_explained(suspect):
            return None
        fits = suspect.case.hash_seed in (None, 0, self.setup.hash_seed)
        try:
            with contextlib.nullcontext(self) if fits else self.fresh_for(suspect.case) as worker:
                return worker.jobs().explanation(suspect, seconds, timeout_for(suspect, timeout))
        except WorkerDied:
            return None
