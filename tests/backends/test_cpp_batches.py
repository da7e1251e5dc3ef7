import pytest
import torch
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.exc import CppCompileError

from magi_fuzz.backends import cpp_batches

SOURCE = """#include <torch/csrc/inductor/cpp_prefix.h>
extern "C" void kernel(const float* in, float* out, const int64_t n) {{ {} }}"""


@pytest.fixture
def builds(monkeypatch):
    """How many kernels each run of the compiler was given."""
    sizes, load = [], cpp_batches._Library.load
    monkeypatch.setattr(cpp_batches._Library, "load", lambda text: sizes.append(text.count("#line")) or load(text))
    return sizes


def kernels(batch, *bodies):
    with batch.installed():
        return [
            AsyncCompile().cpp_pybinding(["const float*", "float*", "const int64_t"], SOURCE.format(b)) for b in bodies
        ]


def result(kernel):
    kernel(torch.tensor([3.0]), out := torch.zeros(1), 2**40)
    return out.item()


def test_kernels_are_built_together_and_one_that_does_not_build_harms_no_other(builds):
    batch = cpp_batches.Batch()
    bodies = "*out = *in + 1;", "*out = undeclared;", "*out = n >> 38;", 'throw std::runtime_error("out of range");'
    adds, broken, shifts, throws = kernels(batch, *bodies)
    with batch.put_off():
        result(adds)
        pytest.fail("a kernel ran before it was built")
    assert builds == []
    assert (result(adds), result(shifts)) == (4, 4)
    with pytest.raises(RuntimeError, match="out of range"):
        result(throws)
    with pytest.raises(CppCompileError, match="undeclared"):
        result(broken)
    assert (result(*kernels(batch, bodies[0])), builds) == (4, [4, 1, 3])
