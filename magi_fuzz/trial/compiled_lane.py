"""The compiled lane: eager against the real torch.compile, with the pass at its real hook."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch._inductor.exc import CppCompileError

from magi_fuzz.backends.backend import Toolchain
from magi_fuzz.backends.cpp_batches import BATCH
from magi_fuzz.backends.registry import backend_named
from magi_fuzz.errors import UsageError
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.oracles.observation import observe
from magi_fuzz.oracles.streams import Side, stream_fault
from magi_fuzz.program.tensors import random_states
from magi_fuzz.stages.pipeline import afresh, causes, is_refusal
from magi_fuzz.stages.stage import GraphTransform, Stage
from magi_fuzz.trial.context import Context, EagerRaises, Failed, NoVerdict, crash, first_line, raised_at, screen
from magi_fuzz.trial.verdict import Outcome, Phase

_TORCH = os.path.dirname(torch.__file__)


class Refused(NoVerdict):
    def __init__(self, error: BaseException) -> None:
        self.error: BaseException = getattr(error, "inner_exception", error)
        super().__init__(Outcome.REFUSED, self.error)


def _rejected_line(error: Any) -> str | None:
    """The line of a kernel that one of Triton's errors points at."""
    number = getattr(getattr(error, "node", None), "lineno", None)
    lines = str(getattr(error, "src", "")).splitlines()
    return lines[number - 1].strip() if number and number <= len(lines) else None


def _compiler_crash(compiler: str, error: BaseException) -> Difference:
    *_, root = causes(error)
    frame = raised_at(root, lambda name: name.startswith(_TORCH))
    line = next(filter(None, map(_rejected_line, causes(error))), None)
    subject = f"Triton, at `{first_line(line)}`," if line else compiler
    output = "".join(cause.output for cause in causes(error) if isinstance(cause, CppCompileError))
    if said := re.search(r"\berror: (.*)", output):
        wording = re.sub(r"[\u2018'].*[\u2019']|\d+", "", said[1])  # without its names and types
        title = f"{compiler} writes C++ that does not build: {first_line(said[1])}"
        return Difference("crash", title, "no error", said[0][:600], cause=f"C++: {wording}")
    # Generated code checks the layout that each of eager's kernels returns, and each has its own prediction.
    op = re.search(r"Error in op: (\S+)", str(root))
    return crash(subject, root, f"in {op[1]}" if op else f"in {frame.name}" if frame else "")


@contextlib.contextmanager
def running_compiled(context: Context, backend: Toolchain) -> Iterator[None]:
    """Around compiling and running. Raises Failed or NoVerdict."""
    try:
        with context.running(Phase.COMPILER):
            yield
    except Exception as error:
        screen(error)
        if limit := next((cause for cause in causes(error) if isinstance(cause, backend.limits)), None):
            raise NoVerdict(Outcome.UNDECIDED, limit, cannot_run_here=True) from error
        if is_refusal(error):
            if context.case.domain.must_compile(context.case.program):
                refusal = crash("torch.compile(fullgraph=True)", Refused(error).error, "refused")
                raise Failed(refusal, Phase.COMPILER) from None
            raise Refused(error) from error
        raise Failed(_compiler_crash(str(context.case.target.compiler), error), Phase.COMPILER) from None


def check_fit(stage: Stage, name: str) -> None:
    if stage.in_inductor and not backend_named(name).may_use_inductor:
        raise UsageError(f"stage {stage.name} is inside Inductor, which the backend {name} never reaches")


def judge_compiled(context: Context, backend: Toolchain, rewrite: GraphTransform | None, alone: bool = False) -> None:
    """Raises Failed or NoVerdict. With `alone`, the backend sees only the rewritten graph's code."""
    compiler, stage = backend.compiler, context.contract.stage
    assert compiler is not None
    check_fit(stage, context.case.backend)
    if rewrite is not None:
        compiler = stage.rewriting(rewrite, afresh(compiler)) if alone else stage.compiling(rewrite, compiler)
    judge_calls(context, backend, context.traced(compiler))


def judge_calls(context: Context, backend: Toolchain, compiled: Callable[..., Any]) -> None:
    """Raises Failed or NoVerdict."""
    runnable = context.runnable
    for context.call in range(runnable.call_count):
        rerun = functools.partial(context.run_eagerly, context.call)
        if isinstance(expected := context.eagerly(), EagerRaises):
            context.require_error(expected, compiled, Phase.COMPILER)
        with running_compiled(context, backend):
            actual = context.observe(compiled, runnable.arguments(context.call))
        context.compare(expected, actual, rerun, fused=True)


def own_stream() -> Any:
    """Inside, Inductor generates its own random numbers."""
    return torch._inductor.config.patch(fallback_random=False)


def judge_stream(context: Context, backend: Toolchain, compiled: Callable[..., Any]) -> None:
    """For a program that is not wrong when it draws eager's random numbers. Raises Failed or NoVerdict."""
    runnable = context.runnable
    context.call = runnable.call_count - 1

    def side(function: Callable[..., Any], around: Callable[[], Any]) -> Side:
        def run(seed: int, prepare: Callable[[list[Any]], object]) -> tuple[Any, Any, Any]:
            runnable.seed, inputs = seed, runnable.arguments(context.call)
            prepare(inputs)
            with around():
                seen = observe(function, inputs)
            return seen.inputs, seen.outputs, seen.gradients

        return run

    try:
        with own_stream():
            fault = stream_fault(
                side(runnable.eager, context.reference), side(compiled, lambda: running_compiled(context, backend))
            )
    except Failed as failed:
        raise Failed(replace(failed.difference, in_stream=True), failed.phase) from None
    finally:
        runnable.seed = 0
    if fault:
        kind, cause, title = fault
        difference = Difference(kind, f"with its own random numbers, {title}", cause=cause, in_stream=True)
        raise Failed(difference, Phase.COMPILER)


def draws(context: Context) -> bool:
    """Whether eager's last call takes any random numbers."""
    arguments = context.runnable.arguments(context.runnable.call_count - 1)
    torch.manual_seed(context.runnable.seed)
    before = random_states()
    with contextlib.suppress(Exception):
        context.runnable.eager(*arguments)
    return random_states() != before


def compile_ahead(context: Context, backend: Toolchain) -> Callable[..., Any]:
    """Takes each call as far as its first C++ kernel that is not built. Raises Failed or NoVerdict."""
    assert backend.compiler is not None
    compiled, runnable = context.traced(backend.compiler, reset=False), context.runnable
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        for context.call in range(runnable.call_count):
            if isinstance(context.eagerly(), EagerRaises):
                with BATCH.put_off():
                    context.error_of(compiled)
                break
            with running_compiled(context, backend), BATCH.put_off():
                compiled(*runnable.arguments(context.call))
    return compiled
