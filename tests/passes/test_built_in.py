"""What holds for all four passes."""

import sys
from pathlib import Path

import pytest
import torch
from rewriting import before_and_after, matrix, ops
from torch._inductor.custom_graph_pass import CustomGraphPass

from magi_fuzz.passes import BUILT_IN
from magi_fuzz.targets.spec import import_module

workloads = import_module("benchmarks/workloads.py:", Path(__file__).parents[2])
each_pass = pytest.mark.parametrize("name", BUILT_IN)


def work_for_each(x, n):
    found = x.nonzero()
    scaled = (x.view(6).relu().view(2, 3) + torch.ones(1).expand(2, 3)) * (n.item() + 1)
    return scaled, found.neg().sum(), torch.ones(found.size(0))


def assert_works_like_eager(**options):
    inputs = matrix(), torch.tensor([3], dtype=torch.int8)
    torch._dynamo.reset()
    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        actual = torch.compile(work_for_each, fullgraph=True, **options)(*inputs)
    torch.testing.assert_close(actual, work_for_each(*inputs), rtol=0, atol=0)


@each_pass
def test_in_plain_torch_compile_in_front_of_a_backend(name):
    def backend(module, example_inputs):
        before = ops(module)
        BUILT_IN[name]()(module.graph)
        assert ops(module) != before
        module.recompile()
        return torch._dynamo.lookup_backend("aot_eager")(module, example_inputs)

    assert_works_like_eager(backend=backend)


def test_all_at_inductors_own_hook():
    class All(CustomGraphPass):
        def __call__(self, graph):
            for name, each in BUILT_IN.items():
                fired.extend([name] * each().is_applicable(graph))
                each()(graph)

        def uuid(self):
            return None

    fired = []
    assert_works_like_eager(options={"post_grad_custom_post_pass": All()})
    # By then Inductor has folded the constant itself.
    assert {"remove-item", "defer-size-check", "reshape-remove"} <= set(fired)


def test_each_pass_has_a_cache_key_of_its_own():
    assert len({each().uuid() for each in BUILT_IN.values()}) == len(BUILT_IN)


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
@pytest.mark.parametrize("model", ["transformer", "CNN"])
def test_a_models_results_are_unchanged(model, stage):
    class All:
        def __call__(self, graph):
            for each in BUILT_IN.values():
                each()(graph)

        def is_applicable(self, graph):
            return any(each().is_applicable(graph) for each in BUILT_IN.values())

    module, given = workloads.models()[model]
    before, after = before_and_after(All(), module.requires_grad_(False), given, stage=stage)
    assert (len(after) < len(before)) == (model == "transformer" and stage == "aten")


@each_pass
def test_work_grows_linearly(name):
    def calls_made(nodes):
        def count(*_):
            nonlocal total
            total += 1

        module, total = workloads.chain(name, nodes), 0
        before = ops(module)
        sys.setprofile(count)
        try:
            BUILT_IN[name]()(module.graph)
        finally:
            sys.setprofile(None)
        assert ops(module) != before
        return total

    assert calls_made(900) < 11 * calls_made(90)
