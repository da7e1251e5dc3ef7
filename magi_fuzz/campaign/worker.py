"""A disposable worker as a run sees it, whether on this machine or in a cluster."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from magi_fuzz.campaign.messages import Pending
from magi_fuzz.trial.verdict import Case, Outcome, Phase, Suspect, Verdict

# The name of a method of `Service`, and its arguments.
Request = tuple[str, tuple[Any, ...]]
WORKERS_PER_GPU = 4


class Abandoned(Exception):
    """The caller stopped waiting, and the worker was ended."""


class HostLost(Abandoned):
    """The worker's machine left the cluster, which says nothing about the case."""


class WorkerDied(Exception):
    """`suspect` is None if it died outside the code under test."""

    def __init__(self, how: str, suspect: Suspect | None) -> None:
        super().__init__(how, suspect)
        self.how, self.suspect = how, suspect

    def __str__(self) -> str:
        return self.how

    @property
    def verdict(self) -> Verdict:
        if self.suspect is None:
            return Verdict(Outcome.UNDECIDED, reason=f"the worker {self} outside the code under test")
        failure, fired = self.suspect.failure, bool(self.suspect.case.target.passes)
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

    @abstractmethod
    def worker(self, backend: str = "eager", give_up: Callable[[], bool] = lambda: False) -> Worker: ...

    def device(self, asked: str) -> str:
        """What `--device` means here."""
        return asked

    @abstractmethod
    def seats(self, devices: tuple[str, ...], wanted: int | None) -> list[str]:
        """The device of each slot that should run here. `devices` are the plan's."""


class Worker(Closing):
    """Starts on its first call, and again after it has died or been closed."""

    def __init__(self, host: Host, give_up: Callable[[], bool]) -> None:
        self.host, self.give_up = host, give_up
        # It changes whenever what the process held in memory is lost.
        self.life = 0

    @abstractmethod
    def exchange(self, request: Request | None) -> Any:
        """Sends the request, if any, and waits a moment. Gives Pending, the reply, or an exception to raise."""

    @abstractmethod
    def is_worn(self) -> bool:
        """Whether its memory or its compile cache has grown so that it should be replaced."""

    def call(self, job: str, *arguments: Any, meanwhile: Callable[[Pending], None] = lambda news: None) -> Any:
        """Runs a method of `Service`. Raises WorkerDied, Abandoned, or the job's UsageError or InternalError."""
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

    def judge(self, case: Case, timeout: float, explain: bool = False) -> Verdict:
        """Through the real torch.compile, with the worker's death as one more way to fail."""
        try:
            verdict: Verdict = self.call("judge", case, timeout, explain)
        except WorkerDied as death:
            return death.verdict
        return verdict
