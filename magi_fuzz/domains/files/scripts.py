"""Runs a script, and catches what it gives to `torch.compile`. Repro scripts hold a copy, so it needs only torch."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from magi_fuzz.domains.files.whole import WholeProgram, leaves_in

# Dynamo stops compiling a function after so many graphs.
MOST_CALLS = 8


@dataclass
class Caught:
    """A compiled function, with those of its calls that had the same keywords and the same modes of torch."""

    program: Any
    options: dict[str, Any]
    keywords: list[str]
    has_gradients: bool
    autocast: dict[str, torch.dtype]
    # Of Dynamo and of Inductor.
    settings: list[dict[str, Any]]
    calls: list[tuple[Any, Any]] = field(default_factory=list)
    # The tensors beside its arguments that it writes to, by their ids, each with the values to start from.
    held: dict[int, Any] = field(default_factory=dict)


def settings_now() -> list[dict[str, Any]]:
    configs: Any = torch._dynamo.config, torch._inductor.config
    with warnings.catch_warnings(action="ignore"):  # some are deprecated
        return [{key: getattr(config, key) for key in config._config} for config in configs]


def changed_since(earlier: list[dict[str, Any]]) -> list[dict[str, Any]]:
    pairs = zip(earlier, settings_now(), strict=True)
    return [{key: now[key] for key in was if now[key] is not was[key] and now[key] != was[key]} for was, now in pairs]


def copied(value: Any) -> Any:
    """With its layouts and shared storages. `deepcopy` refuses a computed tensor, so that becomes a leaf."""
    computed = [each for each in leaves_in(value, set()) if getattr(each, "grad_fn", None)]
    return copy.deepcopy(value, {id(each): each.detach().clone().requires_grad_() for each in computed})


def versions_around(function: Any, namespace: dict[str, Any]) -> dict[int, tuple[torch.Tensor, int]]:
    cells = (
        inspect.getclosurevars(function).nonlocals
        if inspect.isroutine(function) and not inspect.isbuiltin(function)
        else {}
    )
    named = {name: value for name, value in namespace.items() if not name.startswith("__")}
    found = leaves_in([named, dict(cells), getattr(function, "__self__", None)], set())
    return {
        id(each): (each, each._version) for each in found if isinstance(each, torch.Tensor) and not each.is_inference()
    }


@functools.cache
def compiled_in(path: Path) -> list[Caught]:
    """The script runs eagerly, as `__main__`. It may fail once it has made a call, as one that shows a bug does."""
    module, found, real = types.ModuleType(f"script_{path.stem}"), dict[str, Caught](), torch.compile
    own_name, usual, is_busy = module.__name__, settings_now(), [False]

    def call_and_note(function: Any, program: Any, options: dict[str, Any], args: Any, kwargs: Any) -> Any:
        autocast = {each: torch.get_autocast_dtype(each) for each in ("cpu", "cuda") if torch.is_autocast_enabled(each)}
        modes = options, list(kwargs), torch.is_grad_enabled(), autocast, changed_since(usual)
        caught = found.setdefault(repr((id(program), modes)), Caught(program, *modes))
        arguments, before = (*args, *kwargs.values()), versions_around(function, vars(module))
        form = [getattr(each, "shape", each) for each in leaves_in(arguments, set())]
        if len(caught.calls) < 2 or (len(caught.calls) < MOST_CALLS and all(form != each for each, _ in caught.calls)):
            with torch.inference_mode(False):
                caught.calls.append((form, copied(arguments)))
        try:
            return function(*args, **kwargs)
        finally:
            after = versions_around(function, vars(module))
            caught.held |= {
                key: each for key, (each, version) in after.items() if before.get(key, (0, -1))[1] != version
            }

    def catching(function: Any = None, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("torch.") and caller != "torch.nn.modules.module":  # as `torch.cond` does
            return real(function, **options)
        if function is None:
            return lambda function: catching(function, **options)
        program = function.__self__ if getattr(function, "__name__", "") == "_call_impl" else function

        def run(*args: Any, **kwargs: Any) -> Any:
            if is_busy[0]:
                return function(*args, **kwargs)
            is_busy[0] = True
            try:
                return call_and_note(function, program, options, args, kwargs)
            finally:
                is_busy[0] = False

        class Compiled(torch.nn.Module):
            forward = staticmethod(run)

            def __getattr__(self, name: str) -> Any:
                return function if name == "_orig_mod" else getattr(function, name)

        if not isinstance(function, torch.nn.Module):
            return functools.wraps(function)(run)
        (stand_in := Compiled()).add_module("original", function)
        return stand_in

    sys.modules[own_name], module.__name__, module.__file__ = module, "__main__", str(path)
    sys.path.insert(0, str(path.parent))
    try:
        with (
            mock.patch.object(torch, "compile", catching),
            mock.patch.object(sys, "argv", [str(path)]),
            torch.enable_grad(),
        ):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        if not found and (not isinstance(error, SystemExit) or error.code):
            raise
    finally:
        # Dynamo finds a function's globals by its module's name, and must see through what was caught.
        module.__name__, is_busy[0] = own_name, True
        for config, was, changed in zip(
            (torch._dynamo.config, torch._inductor.config), usual, changed_since(usual), strict=True
        ):
            for key in changed:
                setattr(config, key, was[key])
    for caught in found.values():
        caught.held = {key: (each, each.detach().clone()) for key, each in caught.held.items()}
    return list(found.values())


class CaughtFunction(WholeProgram):
    """What it writes to beside its arguments is put back before each call, and counts as further outputs."""

    def __init__(self, caught: Caught, gradients: bool, **options: Any) -> None:
        def call(at: int) -> Any:
            return copied(caught.calls[at][1])

        file = types.SimpleNamespace(program=caught.program, DYNAMIC=caught.options.get("dynamic"))
        file.example_inputs, file.earlier_calls = (
            lambda: call(-1),
            lambda: list(map(call, range(len(caught.calls) - 1))),
        )
        super().__init__(file, gradients and caught.has_gradients, **options)
        self._caught, self.keywords = caught, caught.keywords

    def through(self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Callable[..., Any]:
        function, caught = super().through(wrap), self._caught
        options = torch._inductor.list_mode_options(caught.options.get("mode") or "default") | (
            caught.options.get("options") or {}
        )

        def run(*arguments: Any) -> Any:
            with torch.utils._python_dispatch._disable_current_modes():
                for tensor, start in caught.held.values():
                    tensor.detach().copy_(start)
            with contextlib.ExitStack() as modes:
                modes.enter_context(torch.set_grad_enabled(caught.has_gradients))
                modes.enter_context(torch._dynamo.config.patch(caught.settings[0]))
                modes.enter_context(torch._inductor.config.patch(caught.settings[1] | options))
                for device, dtype in caught.autocast.items():
                    modes.enter_context(torch.autocast(device, dtype))
                returned = function(*arguments)
            return (*returned, *(tensor.detach().clone() for tensor, _ in caught.held.values()))

        return run
