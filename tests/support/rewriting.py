"""Runs a built-in pass in the real torch.compile, and checks all that holds for every rewrite."""

import torch

from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.observation import observe
from magi_fuzz.passes.calls import op_name
from magi_fuzz.program.snapshot import Snapshot, graph_modules
from magi_fuzz.program.tensors import duplicate
from magi_fuzz.stages import STAGES
from magi_fuzz.stages.pipeline import compile_function


def ops(module):
    """The calls of each graph, outermost first, as in "cond getitem | relu | neg"."""
    graphs = (each.graph for each in graph_modules(module))
    return " | ".join(" ".join(op_name(n) or str(n.target) for n in g.nodes if n.op.startswith("call")) for g in graphs)


def stale_nodes(graph, arguments):
    def layout(tensor):
        return tensor.dtype, [(n, step) for n, step in zip(tensor.shape, tensor.stride(), strict=True) if str(n) != "1"]

    def watch(row, computed):
        is_static = torch.is_tensor(row.recorded) and not row.recorded._has_symbolic_sizes_strides
        if is_static and layout(row.recorded) != layout(computed):
            stale.append(row.node.name)

    stale = []
    graph(*duplicate(arguments), watch=watch)
    return stale


def before_and_after(the_pass, program, *inputs, stage="dynamo", dynamic=False, prepare=lambda module: None):
    """The first graph's ops. `prepare` may edit its module first."""
    seen = []

    def compiler(module, example_inputs):
        prepare(module)
        before, listed = Snapshot(module, STAGES[stage].meta_key), ops(module)
        applicable = the_pass.is_applicable(module.graph)
        the_pass(module.graph)
        after = Snapshot(module, STAGES[stage].meta_key)
        assert applicable == after.differs_from(before)
        assert not the_pass.is_applicable(module.graph)
        for each in graph_modules(module):
            each.graph.lint()
        module.recompile()
        seen.append((listed, ops(module)))

        def run(*arguments):
            assert stale_nodes(before, arguments) or not stale_nodes(after, arguments)
            return module.forward(*arguments)

        return run

    def eagerly():
        return observe(program, duplicate(inputs))

    expected = eagerly()
    torch._dynamo.reset()
    actual = observe(compile_function(program, STAGES[stage].hook(compiler), dynamic), duplicate(inputs))
    comparison = Comparison(expected, actual, "xyzw", eagerly)
    assert (next(differences(comparison), None), comparison.undecided) == (None, None)
    return seen[0]


def matrix(rows=2, columns=3, requires_grad=False):
    return (torch.arange(rows * columns) - 2.0).reshape(rows, columns).clone().requires_grad_(requires_grad)
