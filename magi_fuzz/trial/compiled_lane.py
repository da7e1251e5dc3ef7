"""The compiled lane: eager against the real torch.compile, with the pass at its real hook."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from magi_fuzz.backends.registry import Backend
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.oracles.observation import observe
from magi_fuzz.program.tensors import materialise
from magi_fuzz.stages.pipeline import causes, compile_afresh, compile_program, is_refusal
from magi_fuzz.stages.stage import recompiled
from magi_fuzz.trial.context import Context, Failed, NoVerdict, crash, first_line, raised_at, screen
from magi_fuzz.trial.pass_lane import run_eagerly
from magi_fuzz.trial.rewriting import Rewriter
from magi_fuzz.trial.verdict import Outcome, Phase

_TORCH = os.path.dirname(torch.__file__)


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
    return crash(subject, root, f"in {frame.name}" if frame else "")


@contextlib.contextmanager
def running_compiled(context: Context, backend: Backend) -> Iterator[None]:
    """Around compiling and running. Raises Failed or NoVerdict."""
    try:
        with context.running(Phase.COMPILER):
            yield
    except Exception as error:
        screen(error)
        if limit := next((cause for cause in causes(error) if isinstance(cause, backend.limits)), None):
            raise NoVerdict(Outcome.UNDECIDED, limit) from error
        if is_refusal(error):
            raise NoVerdict(Outcome.REFUSED, error) from error
        raise Failed(_compiler_crash(str(context.case.target.compiler), error), Phase.COMPILER) from None


def judge_compiled(context: Context, backend: Backend, rewriter: Rewriter | None, afresh: bool = False) -> None:
    """Raises Failed or NoVerdict. With `afresh`, the backend sees only the rewritten graph's code."""
    program, device = context.program, context.case.device
    compiler = backend.compiler
    assert compiler is not None

    def rewrite_then_compile(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        assert rewriter is not None
        module = recompiled(rewriter(module).module)
        if afresh:
            return compile_afresh(module, compiler)
        return rewriter.stage.lower(module, example_inputs, compiler)

    compiled = compile_program(program, device, rewriter.stage.hook(rewrite_then_compile) if rewriter else compiler)
    for context.call, call in enumerate(program.calls):
        rerun = functools.partial(run_eagerly, context, call)
        with context.reference():
            expected = rerun()
        with running_compiled(context, backend):
            actual = observe(compiled, materialise(call, device))
        if difference := context.compare(expected, actual, rerun, fused=True):
            raise Failed(difference, Phase.COMPILER)
