"""Launch a kernel on Triton's interpreter.

The interpreter works by patching `triton.language`, which the real compiler needs unpatched. So the patches are in
place only during a launch, and TRITON_INTERPRET stays unset.
"""

import functools
import itertools
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice as libdevice_stubs
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter as stock
from triton.runtime.jit import JITFunction

from . import reductions, syntax
from .blocks import tensor_of
from .builder import Builder, Memory
from .errors import EmulationLimit, KernelFault, replace

# A grid that is merely large must not pass for a hang.
MAX_LAUNCH_SECONDS = 10.0

_ABSENT = object()
_builder = Builder()
_semantic = TritonSemantic(_builder)

Bindings = dict[tuple[Any, str], Any]


def launch(
    function: Any,
    grid: tuple[int, int, int],
    arguments: Mapping[str, Any],
    signature: Mapping[str, str],
    constants: Mapping[str, Any],
) -> None:
    """Run the programs of the grid one after another. Raises only `KernelFault` and `EmulationLimit`."""
    try:
        with _language_interpreted(), np.errstate(all="ignore"):
            _builder.memory = memory = Memory()
            values = {
                name: constants[name] if name in constants else _convert(name, arguments[name], signature[name], memory)
                for name in function.arg_names
            }
            _builder.set_grid_dim(*grid)
            deadline = time.process_time() + MAX_LAUNCH_SECONDS
            for z, y, x in itertools.product(*map(range, reversed(grid))):
                if time.process_time() > deadline:
                    raise EmulationLimit("the launch is too large to interpret")
                _builder.set_grid_idx(x, y, z)
                function(**values)
    except (KernelFault, EmulationLimit) as error:
        error.add_note(f"in kernel {function.__name__}")
        raise
    except Exception as error:
        # The real compiler has accepted this kernel, so the failure is the interpreter's.
        raise EmulationLimit(f"the interpreter cannot run {function.__name__}: {error!r}") from error
    finally:
        _builder.memory = Memory()


def _convert(name: str, value: Any, declared_type: str, memory: Memory) -> Any:
    """Type an argument by the signature, as compiled code does. The stock interpreter goes by the value."""
    dtype = tl.str_to_ty(declared_type, None)
    if dtype.is_ptr():
        return tensor_of(np.array(memory.attach(name, value), np.uint64), dtype)
    return tl.tensor(_builder.constant(value.item() if hasattr(value, "item") else value, dtype), dtype)


@contextmanager
def _language_interpreted() -> Iterator[None]:
    interpreted, compiled = _bindings()
    _bind(interpreted)
    try:
        yield
    finally:
        _bind(compiled)


def _bind(bindings: Bindings) -> None:
    for (owner, name), value in bindings.items():
        if value is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, value)


@functools.cache
def _bindings() -> tuple[Bindings, Bindings]:
    """What the interpreter needs, and what was there before. Found once, as that takes longer than most launches."""
    replace(stock, "interpreter_builder", _builder)
    replace(stock, "interpreter_semantic", _semantic)
    scope = stock._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreted = {(owner, name): vars(owner)[name] for owner, name, _ in scope._changes}
    scope.restore()

    for module in (tl, tl.core):
        interpreted[module, "reduce"] = reductions.reduce
        interpreted[module, "associative_scan"] = reductions.scan
    for name, function in vars(cuda_libdevice).items():
        if tl.core.is_builtin(function):
            interpreted[libdevice_stubs, name] = functools.partial(function, _semantic=_semantic)
    interpreted[JITFunction, "__call__"] = _call
    # Triton's own code writes `if other` for `if other is not None`. A kernel's conditions go through `syntax`.
    del interpreted[tl.tensor, "__bool__"]
    interpreted[tl.tensor, "__index__"] = lambda tensor: int(tensor.handle.data.item())
    return interpreted, {(owner, name): vars(owner).get(name, _ABSENT) for owner, name in interpreted}


def _call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    # Kept on the function, so that it is freed with the kernel.
    if "_as_python" not in vars(function):
        function._as_python = syntax.as_python(function, _semantic)
    return function._as_python(*arguments, **keywords)
