"""The emulator's patches are global, so every check runs in a child process: this file, run as a script."""

import importlib.util
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
from torch import Tensor

from magi_fuzz.backends import emulation
from magi_fuzz.backends.generated_code import recorded_code

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")

CHECKS: dict[str, Callable[[], None]] = {}


def check(function: Callable[[], None]) -> Callable[[], None]:
    CHECKS[function.__name__] = function
    return function


def emulated(program: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(program, backend=emulation.compile_graph, fullgraph=True)


def assert_matches_eager(program: Callable[..., Any], *inputs: Tensor) -> str:
    """Return the kernels' source."""
    with recorded_code() as kernels:
        result = emulated(program)(*inputs)
    torch.testing.assert_close(result, program(*inputs), equal_nan=True)
    assert kernels
    return "".join(kernels)


@check
def an_atomic_takes_a_broadcast_value() -> None:
    def count(index: Tensor) -> Tensor:
        return torch.zeros(2, 3).scatter_add(1, index, torch.ones(2, 3))

    assert "atomic_add" in assert_matches_eager(count, torch.tensor([[1, 1, 2], [0, 2, 0]]))


@check
def data_dependent_sizes_inside_control_flow() -> None:
    def program(x: Tensor) -> Tensor:
        return torch.cond(x.sum() > 0, lambda: x + x.nonzero().neg().sum(), lambda: -x)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_matches_eager(program, torch.tensor([1.0, 0.0, 2.0]))


@contextmanager
def planted(old: str, new: str) -> Iterator[None]:
    """Make Inductor's code generator write `new` in place of `old`."""
    from torch._inductor.codegen.triton import TritonKernel

    generate = TritonKernel.codegen_kernel

    def generate_with_fault(*arguments: Any, **keywords: Any) -> str:
        source = generate(*arguments, **keywords)
        assert old in source
        return source.replace(old, new)

    with mock.patch.object(TritonKernel, "codegen_kernel", generate_with_fault):
        yield


def failure_of(program: Callable[..., Any], *inputs: Tensor) -> tuple[str, bool]:
    """The message, and whether the failure is a limit of the emulator."""
    with pytest.raises(Exception) as caught:
        emulated(program)(*inputs)
    error: BaseException | None = caught.value
    while error is not None and not isinstance(error, emulation.EmulationLimit):
        error = error.__cause__ or error.__context__
    return str(caught.value), error is not None


@check
def self_check_passes() -> None:
    emulation.self_check()


@check
def self_check_reports_a_wrong_result() -> None:
    with planted("libdevice.tanh", "libdevice.sinh"), pytest.raises(emulation.EmulationUnavailable) as caught:
        emulation.self_check()
    assert "wrong result" in str(caught.value)
    assert torch.__version__.partition("+")[0] in str(caught.value)


@check
def self_check_reports_a_moved_api() -> None:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    moved = mock.patch.object(CachingAutotuner, "_interpret_args_grid", property())
    with moved, pytest.raises(emulation.EmulationUnavailable, match=r"torch .* Triton .*AttributeError"):
        emulation.self_check()


@check
def other_backends_are_undisturbed() -> None:
    x = torch.randn(5)
    with recorded_code() as kernels:
        assert torch.equal(torch.compile(lambda x: x.sin() + 1, backend="aot_eager")(x), x.sin() + 1)
    assert not kernels


@check
def an_unmasked_load_is_a_fault() -> None:
    with planted("in_ptr0 + (x0), xmask", "in_ptr0 + (x0), None"):
        message, is_limit = failure_of(lambda x: x + 1, torch.randn(5))
    assert "out-of-bounds load of element 7 of in_ptr0" in message
    assert not is_limit


@check
def a_store_before_the_start_is_a_fault() -> None:
    with planted("out_ptr0 + (x0)", "out_ptr0 + (x0 - 1)"):
        message, is_limit = failure_of(lambda x: x + 1, torch.randn(5))
    assert "out-of-bounds store of element -1 of out_ptr0" in message
    assert not is_limit


@check
def a_failed_device_assertion_is_a_fault() -> None:
    message, is_limit = failure_of(lambda x, index: x[index], torch.randn(5), torch.tensor([0, 9]))
    assert "device-side assertion failed" in message
    assert not is_limit


@check
def code_that_only_the_compiler_rejects_is_a_fault() -> None:
    from magi_fuzz.backends.emulation import cubin

    # Python lets a variable change its type in a loop; Triton does not.
    loop = "    spare = 0\n    for _ in range(2):\n        spare = 0.5\n    tl.store("
    with planted("    tl.store(", loop):
        message, is_limit = failure_of(lambda x: x + 2, torch.randn(5))
        assert "spare" in message
        assert not is_limit
        with mock.patch.object(cubin, "build"):
            assert_matches_eager(lambda x: x + 3, torch.randn(5))


@check
def a_missing_libdevice_function_is_a_limit() -> None:
    with planted("libdevice.tanh", "libdevice.tgamma"):
        message, is_limit = failure_of(lambda x: x.tanh(), torch.randn(5))
    assert "tgamma" in message
    assert is_limit


@check
def a_long_sum_is_split_as_on_a_gpu() -> None:
    source = assert_matches_eager(lambda x: x.sum(), torch.randint(-9, 9, (70_000,)))
    assert source.count("def triton_") == 2


@check
def gradients_match_and_take_the_cuda_route() -> None:
    def program(x: Tensor, weight: Tensor) -> Tensor:
        return (x @ weight).softmax(1).square().sum()

    inputs = torch.randn(3, 5, requires_grad=True), torch.randn(5, 9, requires_grad=True)
    loss = emulated(program)(*inputs)
    with recorded_code() as backward_kernels:
        gradients = torch.autograd.grad(loss, inputs)
    torch.testing.assert_close(gradients, torch.autograd.grad(program(*inputs), inputs))
    assert "def triton_per_" in "".join(backward_kernels)


@check
def a_convolution_takes_the_host_route_and_still_gets_triton() -> None:
    assert_matches_eager(lambda x, w: torch.conv2d(x, w).relu(), torch.randn(1, 2, 5, 5), torch.randn(3, 2, 2, 2))


@check
def mutation_shows_through_an_aliased_input() -> None:
    def program(x: Tensor, view: Tensor) -> Tensor:
        x.add_(1)
        return view * 2

    x = torch.randn(8)
    copy = x.clone()
    torch.testing.assert_close((emulated(program)(x, x[2:]), x), (program(copy, copy[2:]), copy))


@check
def items_constants_and_constructors_match() -> None:
    def program(x: Tensor) -> Tensor:
        made = torch.tensor([1, 5, 2]) + torch.arange(3) + torch.ones(3, device=x.device)
        return torch.ops.aten.mul.Tensor(made, x[0].item())

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert_matches_eager(program, torch.tensor([4, 7]))


@check
def a_returned_python_float_keeps_its_precision() -> None:
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert emulated(lambda x: 1 / x.item())(torch.tensor(3)) == 1 / 3


@check
def arithmetic_is_that_of_compiled_code() -> None:
    def program(x: Tensor, n: Tensor) -> tuple[Tensor, ...]:
        return x.argmax(1), x.amin(1), (x / 3).bfloat16(), x.atan(), n // -3, n % -3, n >> 1, (n > 0) + (n > 1)

    x = torch.randn(3, 17)
    x[0, 4] = x[0, 9] = torch.nan
    x[1, 2] = torch.inf
    assert_matches_eager(program, x, torch.arange(-7, 8, dtype=torch.int8))


@check
def scans_and_half_precision_atomics_match() -> None:
    def program(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        return x.cumsum(0), torch.zeros(3, dtype=x.dtype).index_add(0, index, x)

    assert_matches_eager(program, torch.randint(-3, 4, (37,)).bfloat16(), torch.randint(3, (37,)))


def run_python(*arguments: str, cache: Path) -> subprocess.CompletedProcess[str]:
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"), "TRITON_CACHE_DIR": str(cache / "triton")}
    return subprocess.run([sys.executable, *arguments], env=os.environ | caches, capture_output=True, text=True)


@pytest.fixture(scope="module")
def reports(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Run all the checks in one child, since starting torch costs more than any of them."""
    folder = tmp_path_factory.mktemp("emulation")
    child = run_python(__file__, str(folder), cache=folder)
    assert child.returncode == 0, child.stderr
    return folder


@pytest.mark.parametrize("name", CHECKS)
def test_in_an_emulating_process(name: str, reports: Path) -> None:
    if failure := (reports / name).read_text():
        pytest.fail(failure, pytrace=False)


def test_import_needs_no_triton_and_self_check_says_that_it_is_missing(tmp_path: Path) -> None:
    code = "import sys; sys.modules['triton'] = None; from magi_fuzz.backends import emulation; emulation.self_check()"
    last_line = run_python("-c", code, cache=tmp_path).stderr.splitlines()[-1]
    assert "EmulationUnavailable" in last_line
    assert "Triton is missing" in last_line


def run_checks(folder: Path) -> None:
    # A worker may have used Dynamo, and so imported Triton, before it installs the emulator.
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    emulation.install()
    for name, function in CHECKS.items():
        torch.manual_seed(0)
        torch._dynamo.reset()
        failure = ""
        try:
            function()
        except (Exception, pytest.fail.Exception):
            failure = traceback.format_exc()
        (folder / name).write_text(failure)


if __name__ == "__main__":
    run_checks(Path(sys.argv[1]))
