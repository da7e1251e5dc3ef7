import pytest
import torch

from magi_fuzz.backends.cpp_batches import Batch
from magi_fuzz.backends.generated_code import recorded_code
from magi_fuzz.backends.inductor_settings import graph_caches
from magi_fuzz.backends.shortcuts import shortcuts


def program(x):
    return (x.t().contiguous() + x.roll(3, 1).t()).sum(0), x[1:, 2::3].exp()


def kernels(dynamic):
    torch._dynamo.reset()
    with graph_caches(on=False), Batch().installed(skips_kernels=True), recorded_code() as sources:
        torch.compile(program, dynamic=dynamic)(torch.ones(20, 36))
    return sources


@pytest.mark.parametrize("dynamic", [False, True])
def test_shortcuts_leave_the_kernels_as_they_are(dynamic):
    with shortcuts():
        quick = kernels(dynamic)
    assert quick
    assert quick == kernels(dynamic)
