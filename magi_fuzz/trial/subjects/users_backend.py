"""A user's backend is read, watched and blamed apart from the layers of torch beneath it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.backends.common import AotAutograd
from torch.utils._pytree import tree_leaves

from magi_fuzz.backends.backend import Backend
from magi_fuzz.backends.registry import backend_named
from magi_fuzz.stages.pipeline import causes
from magi_fuzz.targets import ownership
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.dictionary import Dictionary, read_dictionary
from magi_fuzz.targets.spec import import_object
from magi_fuzz.trial.context import Failed, crash, raised_at


def _users_parts(found: Any) -> Iterator[Any]:
    """Out of the wrappers in which torch's helpers put them."""
    if isinstance(found, Backend | AotAutograd | functools.partial):
        held = vars(found).get("kwargs") or getattr(found, "keywords", {})
        for part in (getattr(found, "load", None), getattr(found, "func", None), *held.values()):
            yield from _users_parts(part)
    elif callable(found) and str(getattr(found, "__module__", "")).partition(".")[0] != "torch":
        yield found


@functools.cache
def backend_dictionary(name: str, root: Path) -> Dictionary:
    """Empty for a built-in backend."""
    return read_dictionary(_users_parts(import_object(name, root)) if backend_named(name).is_users else ())


@contextlib.contextmanager
def covered(compiler: Callable[..., Any], coverage: Coverage) -> Iterator[Callable[..., Any]]:
    """Only the backend and what it returns are traced, since Dynamo would try to compile the tracer."""

    @functools.wraps(compiler)
    def compile_graph(*arguments: Any, **options: Any) -> Any:
        with coverage:
            compiled = compiler(*arguments, **options)

        def run(*inputs: Any) -> Any:
            with coverage:
                outputs = compiled(*inputs)
            # AOTAutograd compiles the backward graph when it is first needed.
            for node in {each.grad_fn for each in tree_leaves(outputs) if isinstance(each, torch.Tensor)}:
                if isinstance(node, torch.autograd.function.BackwardCFunction):
                    node.register_prehook(lambda *_: coverage.__enter__())
                    node.register_hook(lambda *_: coverage.__exit__())
            return outputs

        return run if callable(compiled) else compiled

    previous = sys.gettrace()
    try:
        yield compile_graph
    finally:
        sys.settrace(previous)  # after a backward pass that raised


def placed(failed: Failed) -> Failed:
    """A crash is known by the backend's own line, since torch calls every backend from the same one."""
    *_, error = causes(failed)
    is_users = lambda file: ownership.may_hold_pass(file) and not ownership.is_in_torch(file)  # noqa: E731
    if failed.difference.kind == "crash" and (frame := raised_at(error, is_users)):
        where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        named = crash(f"the backend, at {where},", error)
        failed.difference = replace(named, cause=f"{failed.difference.cause} {where}")
    return failed
