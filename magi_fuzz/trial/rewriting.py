"""Applies a target's passes to a graph, and judges the graph that they leave."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.fx import GraphModule

import magi_fuzz
from magi_fuzz.oracles import structure
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.program.snapshot import Snapshot
from magi_fuzz.stages import find_stage
from magi_fuzz.stages.fakes import tracing_context
from magi_fuzz.stages.stage import copy_module, graph_modules
from magi_fuzz.targets.edits import EditWatch
from magi_fuzz.targets.loading import load_pass
from magi_fuzz.trial.change import describe_change
from magi_fuzz.trial.context import Context, Failed, crash, raised_at, screen, short_location
from magi_fuzz.trial.verdict import Change, Phase

_STABILITY_TRIES = 6
_LIBRARIES = (os.path.dirname(torch.__file__), os.path.dirname(os.__file__), "<")
_CALLERS = tuple(os.path.join(os.path.dirname(magi_fuzz.__file__), folder) for folder in ("trial", "targets"))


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


def _pass_crash(error: BaseException) -> Difference:
    own = raised_at(error, lambda name: not name.startswith(_LIBRARIES + _CALLERS))
    frame = own or raised_at(error, lambda name: not name.startswith(_CALLERS))
    where = short_location(frame) if frame else ""
    return crash(f"the pass, at {where}," if where else "the pass", error, where)


@dataclass(frozen=True)
class Rewrite:
    before: Snapshot
    after: Snapshot
    module: GraphModule
    fired: bool


class Rewriter:
    def __init__(self, context: Context, check_stability: bool, keep_text: bool = False, trace: bool = True) -> None:
        target = context.case.target
        self._context, self._check_stability, self._keep_text = context, check_stability, keep_text
        self._passes = [load_pass(spec, context.root) for spec in target.passes]
        self.stage = find_stage(str(target.stage))
        self.rewrites: list[Rewrite] = []
        self.texts: list[tuple[str, str]] = []
        self._edits = EditWatch()
        self._watch = self._edits if trace else contextlib.nullcontext()

    @property
    def fired(self) -> bool:
        return any(rewrite.fired for rewrite in self.rewrites)

    def change(self) -> Change:
        before, after = ([getattr(rewrite, side) for rewrite in self.rewrites] for side in ("before", "after"))
        return describe_change(before, after, self._edits.lines)

    def __call__(self, module: GraphModule) -> Rewrite:
        """Raises Failed."""
        before = Snapshot(module, self.stage.meta_key)
        pristine = copy_module(module) if self._check_stability else None
        if self._keep_text:
            self.texts.append((_text(module), ""))
        module = self._apply(module, self._watch)
        if self._keep_text:
            self.texts[-1] = self.texts[-1][0], _text(module)
        try:
            after = Snapshot(module, self.stage.meta_key)
        except AttributeError as error:
            difference = Difference("invalid-graph", f"a node reads a missing attribute: {error}", cause="attribute")
            raise Failed(difference, Phase.PASS) from None
        rewrite = Rewrite(before, after, module, after.differs_from(before))
        self.rewrites.append(rewrite)
        if rewrite.fired:
            problem = structure.lint(each.graph for each in graph_modules(module)) or structure.interface(before, after)
            if problem := problem or (self._instability(pristine, rewrite) if pristine else None):
                raise Failed(problem, Phase.PASS)
        return rewrite

    def _instability(self, pristine: GraphModule, rewrite: Rewrite) -> Difference | None:
        def rewritten(module: GraphModule) -> Snapshot:
            return Snapshot(self._apply(copy_module(module), contextlib.nullcontext()), self.stage.meta_key)

        if problem := structure.stability(lambda: rewritten(pristine), _STABILITY_TRIES):
            return problem
        if [each.idempotent for each in self._passes] == [True]:  # one pass of a pipeline can make work for another
            return structure.idempotence(rewrite.after.form(), rewritten(rewrite.module))
        return None

    def _apply(self, module: GraphModule, watch: contextlib.AbstractContextManager[None]) -> GraphModule:
        seconds = self._context.timeout
        try:
            with self._context.running(Phase.PASS), tracing_context(), _cpu_limit(seconds), watch:
                for each in self._passes:
                    module = each(module)
        except _OutOfTime:
            hang = Difference("hang", f"the pass does not finish in {seconds:g} s", "a result", "still running")
            raise Failed(hang, Phase.PASS) from None
        except (Exception, SystemExit) as error:
            screen(error)
            raise Failed(_pass_crash(error), Phase.PASS) from None
        return module


def _text(module: GraphModule) -> str:
    modules = [(name, each) for name, each in module.named_modules() if isinstance(each, GraphModule)]
    return "\n\n".join(f"# {name}\n" * bool(name) + _code(each) for name, each in modules)


def _code(module: GraphModule) -> str:
    try:
        lines = module.graph.python_code("self").src.strip().splitlines()
    except Exception:  # an invalid graph has no code
        return str(module.graph)
    return "\n".join(line.partition(";  ")[0].rstrip() for line in lines if line.strip())
