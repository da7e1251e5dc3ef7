"""Calls a target's passes, and turns a crash or a hang of theirs into a failure."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

import magi_fuzz
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.oracles.structure import instability
from magi_fuzz.targets.edits import EditWatch
from magi_fuzz.targets.loading import PreparationFailed
from magi_fuzz.targets.ownership import framework_names, may_hold_pass
from magi_fuzz.trial import global_state
from magi_fuzz.trial.context import Context, Failed, NoVerdict, crash, raised_at, screen
from magi_fuzz.trial.verdict import Case, Change, Outcome, Phase

STABILITY_TRIES = 6
_MODES = re.compile(r"\b(eval|training|inference)\b", re.IGNORECASE)
_OURS = os.path.dirname(magi_fuzz.__file__)
_LIBRARIES = (os.path.dirname(torch.__file__), os.path.dirname(os.__file__), os.path.join(_OURS, "kir"), "<")
_CALLERS = tuple(os.path.join(_OURS, folder) for folder in ("trial", "targets"))


class _OutOfTime(BaseException):
    pass


def _expire(*_: object) -> None:
    raise _OutOfTime


@contextlib.contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """Stops a loop in Python without losing the worker. Any other hang is for the parent process to end."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if signal.getsignal(signal.SIGPROF) is not _expire:
        signal.signal(signal.SIGPROF, _expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _stopping_place(error: BaseException) -> tuple[str, int] | None:
    """In the pass's own code, if it was running."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    framework = {each.f_code.co_filename for each in frames if "" in framework_names(each.f_globals)}
    own = raised_at(error, lambda name: not name.startswith(_LIBRARIES + _CALLERS) and name not in framework)
    own = own or raised_at(error, may_hold_pass)
    frame = own or raised_at(error, lambda name: not name.startswith((*_CALLERS, "<")))
    return (frame.filename, frame.lineno or 0) if frame else None


def _pass_crash(error: BaseException, place: tuple[str, int] | None) -> Difference:
    where = f"{os.path.basename(place[0])}:{place[1]}" if place else ""
    return crash(f"the pass, at {where}," if where else "the pass", error, where)


def _declines_training(error: BaseException, case: Case) -> bool:
    """Saying so is no crash."""
    is_stated = isinstance(error, AssertionError | ValueError | RuntimeError) and _MODES.search(str(error))
    return bool(is_stated) and case.domain.is_training(case.program)


class Applier:
    """With `trace`, and unless coverage is being taken, it notes which of the passes' lines made an edit.

    With `keep_text`, it fills `texts`.
    """

    def __init__(self, context: Context, check_stability: bool, keep_text: bool = False, trace: bool = True) -> None:
        self._context, self._passes, self._keep_text = context, context.passes, keep_text
        self._check_stability = check_stability and "unstable" not in context.contract.waived
        self.fired = False
        self.texts: list[tuple[str, str]] = []
        self.call_features: set[Hashable] = set()
        self.disturbed: set[str] = set()
        # How many times the passes were given each graph.
        self.calls: list[int] = []
        self._edits = EditWatch()
        self._stopped_at: tuple[str, int] | None = None
        self._watch = context.options.coverage or (self._edits if trace else contextlib.nullcontext())

    def _unstable(self, results: list[Any], form: Callable[[Any], object], again: object) -> Difference | None:
        # One pass of a pipeline can make work for another.
        return instability(results, form, again if [each.idempotent for each in self._passes] == [True] else None)

    def change(self) -> Change:
        lines = frozenset(line for line in self._edits.lines if not line[0].startswith(_CALLERS))
        edited = self._edits.main_line if self._edits.main_line in lines else max(lines, default=None)
        return Change(lines, tidying=self._edits.tidying & lines, main_line=self._stopped_at or edited)

    @contextlib.contextmanager
    def _guarded(self, phase: Phase = Phase.PASS) -> Iterator[None]:
        seconds, switches = self._context.options.timeout, global_state.read()
        try:
            with self._context.running(phase), _cpu_limit(seconds):
                yield
        except _OutOfTime as error:
            if phase is Phase.SETUP:
                raise NoVerdict(Outcome.UNDECIDED, f"`before` or `accepts` does not finish in {seconds:g} s") from None
            self._stopped_at = self._edits.main_line or _stopping_place(error)
            hang = Difference("hang", f"the pass does not finish in {seconds:g} s", "a result", "still running")
            raise Failed(hang, Phase.PASS) from None
        except PreparationFailed as error:
            screen(error)
            raise NoVerdict(Outcome.UNDECIDED, error) from None
        except (Exception, SystemExit) as error:
            screen(error)
            if _declines_training(error, self._context.case):
                raise NoVerdict(Outcome.REFUSED, "the pass takes no model in training") from None
            self._stopped_at = _stopping_place(error)
            raise Failed(_pass_crash(error, self._stopped_at), Phase.PASS) from None
        finally:
            self.disturbed.update(global_state.restore(switches))
