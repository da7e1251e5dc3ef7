"""The backends, by name. Only loading one imports torch."""

from __future__ import annotations

import importlib.util
import os
import shutil
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from magi_fuzz.backends import emulation
from magi_fuzz.backends.backend import AOT_AUTOGRAD, DYNAMO, INDUCTOR, Backend, Toolchain
from magi_fuzz.errors import Unavailable, UsageError
from magi_fuzz.targets.spec import import_object, suggestion

EAGER, DYNAMO_ALONE = "eager", "torch._dynamo.backends.debugging:eager"


def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def _require_triton(need: str) -> None:
    if not has_triton():
        raise Unavailable(f"{need}; install the build that matches your torch")
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        raise Unavailable("Triton builds its launchers with a C compiler, and there is none; install gcc, or set CC")


def _stock(name: str) -> Toolchain:
    import torch._dynamo

    return Toolchain(torch._dynamo.lookup_backend(name))


def _triton(device: str, need: str = "kernels need Triton") -> Toolchain:
    from magi_fuzz.backends.triton_kernels import run_launch, self_check

    if device == "cpu":
        raise UsageError("--backend triton needs a GPU; without one, use --backend emulated-gpu")
    _require_triton(need)
    toolchain = Toolchain(launcher=partial(run_launch, device=device))
    return replace(toolchain, self_check=partial(self_check, device)) if device.startswith("cuda") else toolchain


def _inductor(device: str) -> Toolchain:
    from torch._inductor.cpp_builder import get_cpp_compiler

    if device != "cpu":
        return replace(_stock("inductor"), self_check=_triton(device, "Inductor needs Triton on a GPU").self_check)
    try:
        get_cpp_compiler()
    except Exception:
        raise Unavailable("Inductor needs a C++ compiler on the CPU; install g++") from None
    return _stock("inductor")


def _emulated_gpu(device: str) -> Toolchain:
    try:
        emulation.self_check()
    except emulation.EmulationUnavailable as reason:
        raise Unavailable(f"{reason} Use --backend inductor instead.") from None
    return Toolchain(emulation.compile_graph, emulation.run_launch, (emulation.EmulationLimit,))


def _torchscript_onednn(device: str) -> Toolchain:
    from magi_fuzz.backends import torchscript

    torchscript.self_check()
    return Toolchain(torchscript.compile_graph, limits=(torchscript.NotFused,))


_ON_INDUCTOR = Backend(allowance=120, layer=INDUCTOR, cheaper=("aot-eager",))
_AOT_EAGER = Backend("aot-eager", lambda _: _stock("aot_eager"), plain_code="torch._dynamo.lookup_backend('aot_eager')")
_INDUCTOR = replace(_ON_INDUCTOR, name="inductor", load=_inductor, plain_code="torch._dynamo.lookup_backend({})")
_EMULATED = replace(_ON_INDUCTOR, name="emulated-gpu", load=_emulated_gpu, compiles=("graphs", "kernels"))
_FUSIBLE = {"dtypes": ("float32", "bfloat16"), "item_dtypes": (), "gradients": False, "control_flow": False}
BACKENDS = {
    backend.name: backend
    for backend in (
        Backend(EAGER, compiles=(), is_portable=True),
        replace(_AOT_EAGER, layer=AOT_AUTOGRAD, may_use_inductor=False, is_portable=True),
        replace(_INDUCTOR, cost=400, is_stock_inductor=True, beneath="triton"),
        replace(_EMULATED, cost=150, is_host_only=True, emulates="inductor"),
        Backend("triton", _triton, compiles=("kernels",), allowance=120, cost=150),
        Backend(
            "torchscript-onednn",
            _torchscript_onednn,
            allowance=20,
            generator_options=_FUSIBLE,
            may_use_inductor=False,
            is_host_only=True,
        ),
    )
}
# Those that were named as `module:attr`. The parent process cannot import them, and is told by a worker.
FROM_OUTSIDE: dict[str, Backend] = {}


def _from_outside(name: str, backend: Backend) -> Backend:
    if name == DYNAMO_ALONE:
        return replace(backend, name=name, layer=DYNAMO, is_portable=True, may_use_inductor=False)
    cheaper = tuple(dict.fromkeys((*backend.cheaper, DYNAMO_ALONE, _AOT_EAGER.name)))
    return replace(backend, name=name, cheaper=cheaper, is_users=True) if ":" in name else Backend(name)


def backend_named(name: str) -> Backend:
    """It imports nothing, so one from outside has the default capabilities until it has been found."""
    return BACKENDS.get(name) or FROM_OUTSIDE.get(name) or _from_outside(name, Backend())


def backend_for(artifact: str, name: str, device: str) -> str:
    """The backend that compiles graphs or kernels in a run with this one, or else the pass lane alone."""
    names = (name, backend_named(name).beneath if device != "cpu" else "")
    return next((each for each in names if each and artifact in backend_named(each).compiles), EAGER)


def default_backend(device: str) -> str:
    return "emulated-gpu" if device == "cpu" and has_triton() else "inductor"


def find_backend(name: str, root: Path) -> Backend:
    """Raises UsageError."""
    if name in BACKENDS:
        return BACKENDS[name]
    if ":" not in name:
        raise UsageError(
            f"there is no backend {name!r}.{suggestion(name, list(BACKENDS))} The backends are "
            f"{', '.join(BACKENDS)}, or module:attr for any torch.compile backend"
        )
    found = import_object(name, root)
    if not (callable(found) or isinstance(found, Backend)):
        raise UsageError(f"cannot load {name}: it is of type {type(found).__name__}, which cannot be called")
    backend = found if isinstance(found, Backend) else Backend(load=lambda device: Toolchain(found), plain_code="{}")
    FROM_OUTSIDE[name] = _from_outside(name, replace(backend, load=None))
    return backend


@cache
def load_backend(name: str, device: str, root: Path) -> Toolchain:
    """Raises Unavailable if it cannot run on this machine."""
    backend = find_backend(name, root)
    if backend.is_host_only and device != "cpu":
        raise UsageError(f"--backend {name} runs on the host; use it with --device cpu")
    return backend.load(device) if backend.load else Toolchain()
