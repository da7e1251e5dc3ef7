"""Drive Inductor: trace on the host, lower by the best route, and give every kernel to the emulator."""

import functools
import gc
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import torch
from torch._functorch import config as autograd_config
from torch._guards import detect_fake_mode
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import CacheBase, PyCodeCache
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch.fx import GraphModule, symbolic_trace
from torch.utils import _triton
from triton import knobs

from magi_fuzz.backends.shortcuts import shortcuts

from ..generated_code import kernels_as_strings, recorded_code
from . import routes
from .errors import EmulationLimit, replace
from .kernel import EmulatedKernel

_SETTINGS = {
    # A cached graph would skip the passes under test, and a stored wrapper would only run on the emulator.
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "autotune_local_cache": False,
    "autotune_remote_cache": False,
    "compile_threads": 1,
    "cpu_backend": "triton",
}

# Tracing on the host would expand small products in ways that only a CPU gets.
_LEFT_WHOLE = (torch.ops.aten.mm, torch.ops.aten.bmm, torch.ops.aten.addmm)

# Edits of the Python wrapper. Each keeps its line count, so that Inductor's line map stays true.
_REWRITES = (
    (r"\._empty_strided_(cuda|cpu_pinned)\b", "._empty_strided_cpu"),
    (r"with torch\.cuda\._DeviceGuard\(0\):", "if True:"),
    (r"torch\.cuda\.(set_device\(0\)|synchronize\(\))", "pass"),
    (r"from torch\._C import _cuda_getCurrentRawStream as (\w+)", r"\1 = int"),
    (r"\bdevice\(type='cuda', index=0\)", "device(type='cpu')"),
    (r"\bdevice='cuda(:0)?'", "device='cpu'"),
)

_for_good = ExitStack()


def redirect() -> None:
    for name, value in _SETTINGS.items():
        replace(config, name, value)
    replace(autograd_config, "enable_autograd_cache", False)
    replace(autograd_config, "enable_remote_autograd_cache", False)
    replace(AsyncCompile, "triton", staticmethod(_build_kernel))
    replace(AsyncCompile, "cpp", _refuse_cpp)
    replace(AsyncCompile, "cpp_pybinding", _refuse_cpp)
    _run_wrapper_on_host()
    _take_shortcuts()


def compile_graph(gm: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    _forget_generated_modules()
    decompositions = {
        op: rule for op, rule in select_decomp_table().items() if getattr(op, "overloadpacket", op) not in _LEFT_WHOLE
    }
    compiled: Any = compile_fx(gm, example_inputs, inner_compile=_lower, decompositions=decompositions)
    return compiled  # type: ignore[no-any-return]


def _lower(gm: GraphModule, example_inputs: Sequence[Any], **options: Any) -> Any:
    """Compile one forward or backward ATen graph."""
    inputs = list(example_inputs)
    constants: list[torch.Tensor] = []
    fake_mode = detect_fake_mode(inputs)
    routes.keep_python_floats_on_host(gm)
    if fake_mode is not None and routes.means_the_same_on_cuda(gm, fake_mode):
        inputs, constants = routes.move_to_cuda(gm, inputs, fake_mode)
    compiled = compile_fx_inner(gm, inputs, **options)

    def run(arguments: list[Any]) -> Any:
        arguments.extend(constants)
        with _host_kernel_gaps_as_limits():
            return compiled(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


@functools.lru_cache(maxsize=128)  # shrinking meets the same kernels again and again
def _build_kernel(kernel_name: str, source_code: str, device_str: str = "cuda") -> EmulatedKernel:
    return EmulatedKernel(getattr(PyCodeCache.load(source_code), kernel_name))


def _refuse_cpp(*arguments: object, **keywords: object) -> NoReturn:
    raise EmulationLimit("Inductor generated a C++ kernel")


def _forget_generated_modules() -> None:
    """Inductor keeps each module for ever, in memory and on disk. Graphs that are still in use need neither copy."""
    for module in PyCodeCache.modules:
        sys.modules.pop(module.__name__, None)
        linecache.cache.pop(str(module.__file__), None)
    PyCodeCache.linemaps.clear()
    PyCodeCache.cache_clear(purge=True)


def _run_wrapper_on_host() -> None:
    """The Python wrapper around the kernels then allocates and calls ATen on the host. The kernels are not touched."""
    kernels_as_strings().start()
    generate = GraphLowering.codegen

    def generate_for_host(graph: GraphLowering) -> Any:
        wrapper, kernels = generate(graph)
        for pattern, replacement in _REWRITES:
            wrapper.value = re.sub(pattern, replacement, wrapper.value)
        return wrapper, kernels

    replace(GraphLowering, "codegen", generate_for_host)


@contextmanager
def _host_kernel_gaps_as_limits() -> Iterator[None]:
    """ATen's CPU kernels stand in for its CUDA ones, so what they lack or lay out differently proves nothing."""
    try:
        yield
    except NotImplementedError as error:
        raise EmulationLimit(f"ATen has no such kernel on the host: {error}") from error
    except AssertionError as error:
        if "Error in op: torch.ops.aten." in str(error):
            raise EmulationLimit(f"an ATen kernel lays out its result differently on the host: {error}") from error
        raise


def _known_program(x: torch.Tensor) -> tuple[torch.Tensor]:
    """A masked load, a libdevice call and a reduction."""
    return (x.tanh().amax(1),)


def run_known_kernel() -> None:
    """Shows that the patches fit this torch and Triton."""
    x = torch.linspace(-2, 2, 3 * 13, dtype=torch.float32).reshape(3, 13)
    with recorded_code() as kernels:
        (result,) = compile_graph(symbolic_trace(_known_program), [x])(x)
    if not kernels:
        raise RuntimeError("Inductor generated no Triton kernel")
    if not torch.allclose(result, _known_program(x)[0]):
        raise RuntimeError("a known kernel gave a wrong result")


def _take_shortcuts() -> None:
    """Skips work that cannot change a kernel or a result."""
    _for_good.enter_context(shortcuts())
    # Only caches read these, and each hashes the whole Triton installation.
    replace(CacheBase, "get_system", staticmethod(lambda: {"hash": "emulated"}))
    replace(_triton, "triton_hash_with_backend", lambda: "emulated")
    # Line tables serve debuggers.
    replace(knobs.compilation, "disable_line_info", True)
    # Each full collection would walk all of torch's long-lived objects.
    gc.freeze()
