"""A graph built directly is the graph that torch.compile would hand to the pass."""

from collections import Counter

import pytest
import torch
from building import generated, parse

from magi_fuzz.oracles.observation import cotangent, observe
from magi_fuzz.program.snapshot import Snapshot
from magi_fuzz.stages import STAGES
from magi_fuzz.stages.pipeline import compile_function
from magi_fuzz.stages.stage import NeedsRealCapture


def traced(program, backend):
    torch._dynamo.reset()
    return compile_function(program.function(), backend, program.dynamic)


def captured(stage, program):
    graphs = []

    def keep(module, example_inputs):
        graphs.append(Snapshot(module, stage.meta_key))
        return module.forward

    observe(traced(program, stage.hook(keep)), program.example_inputs())
    return graphs


def calls(graph):
    def typed(value):
        return (value.dtype, tuple(value.shape)) if torch.is_tensor(value) else None

    return Counter((row.op, str(row.target), typed(row.recorded)) for row in graph.calls())


def agree(left, right):
    sides = ([torch.as_tensor(v, dtype=torch.float64) for v in (*seen.outputs, *seen.inputs)] for seen in (left, right))
    return all(a.shape == b.shape and a.allclose(b, equal_nan=True) for a, b in zip(*sides, strict=True))


def pairs(name, count, **options):
    stage = STAGES[name]
    for program in generated(count, f"fidelity/{name}", **stage.direct_options, **options):
        try:
            direct = [Snapshot(module, stage.meta_key) for module in stage.build(program, "cpu").modules]
        except NeedsRealCapture:
            continue
        try:
            real = captured(stage, program)
        except Exception:
            continue
        yield program, direct, real


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
def test_the_calls_and_their_metadata_are_those_of_a_real_capture(stage):
    compared, unlike = 0, []
    for program, direct, real in pairs(stage, 60):
        compared += 1
        ours, theirs = (sum(map(calls, graphs), Counter()) for graphs in (direct, real))
        # AOTAutograd detaches an output that it saves for backward, and torch drops unused Python numbers.
        missing, extra = {target for _, target, _ in theirs - ours}, {tensor for _, _, tensor in ours - theirs}
        if missing - {"aten.detach.default"} or extra - {None}:
            unlike.append(program)
    # Older releases spell a few calls in other ways, such as `==` as a method.
    assert len(unlike) <= (0 if torch.__version__ >= "2.14" else 6), str(unlike[0])
    assert compared >= 50


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
def test_most_graphs_are_the_same_node_for_node(stage):
    same = [[g.form() for g in direct] == [g.form() for g in real] for _, direct, real in pairs(stage, 30)]
    assert sum(same) >= 0.7 * len(same) > 0


@pytest.mark.parametrize("stage", ["dynamo", "aten"])
def test_a_direct_graph_computes_what_the_program_does(stage):
    built = 0
    for program in generated(150, "behaviour", **STAGES[stage].direct_options):
        try:
            graphs = STAGES[stage].build(program, "cpu")
        except NeedsRealCapture:
            continue
        built += 1
        actual = graphs.run(graphs.modules, program.example_inputs(), cotangent)
        if not agree(actual, observe(program.function(), program.example_inputs())):
            # Then torch's own graph must differ from eager too, as it does for a write through `expand`.
            real = traced(program, STAGES[stage].hook(lambda module, inputs: module.forward))
            assert agree(actual, observe(real, program.example_inputs())), program
    assert built >= 130


def test_aten_graphs_are_functional_and_write_inputs_back_at_the_end():
    program = parse("x.t().add_(1); return x * 2", x=[[1.0, 2.0]])
    (module,) = STAGES["aten"].build(program, "cpu").modules
    targets = [node.target for node in module.graph.nodes if node.op == "call_function"]
    assert (
        [target for target in targets if target._schema.is_mutable] == [targets[-1]] == [torch.ops.aten.copy_.default]
    )
