"""A graph built directly is the graph that torch.compile would hand to the pass."""

import contextlib
import operator
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from building import at_sizes, generated, parse

from magi_fuzz.oracles.observation import cotangent, observe
from magi_fuzz.program.ops import trust
from magi_fuzz.program.snapshot import Snapshot
from magi_fuzz.program.steps import Ref, Step
from magi_fuzz.program.tensors import significant_strides
from magi_fuzz.stages import STAGES
from magi_fuzz.stages.pipeline import compile_function
from magi_fuzz.stages.stage import NeedsRealCapture
from magi_fuzz.trial.context import Context, TrialOptions
from magi_fuzz.trial.pass_lane import plainly
from magi_fuzz.trial.verdict import Case, TargetName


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


def given_to_the_pass(name, program):
    stage, graphs = STAGES[name], []

    def keep(module):
        graphs.append(Snapshot(module, stage.meta_key))
        return module

    context = Context(Case(program, TargetName(("remove-item",), name)), TrialOptions(Path.cwd()))
    context.observe(context.traced(stage.rewriting(keep, plainly)), context.runnable.arguments(0))
    return graphs


def layouts(graph):
    """Of each call that makes a tensor. An alias comes and goes with how a tensor was saved or made."""
    return Counter(
        (row.name, row.recorded.dtype, row.recorded.dim(), str(significant_strides(row.recorded)))
        if is_static(row.recorded)
        else (row.name, row.recorded.dtype, row.recorded.dim())
        for row in graph.calls()
        if torch.is_tensor(row.recorded) and row.name not in ("alias", "detach")
    )


def is_static(tensor):
    return all(type(size) is int for size in (*tensor.shape, *tensor.stride()))


SYMBOLS = {"gradients": False, "item_dtypes": (), "shared_inputs": False}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pre-grad", {}),
        ("joint", {}),
        ("post-grad", {}),
        ("joint", {"hunting": False, "dtypes": ("float32",), "writes": False}),
        ("unlifted", {"modules": 0.6, "gradients": False}),
        ("dynamo", {"dynamic": True, **SYMBOLS}),
        ("aten", {"dynamic": True, **SYMBOLS}),
        ("aten", {"theme": "data-dependent-size", "spare_ops": 6, **SYMBOLS}),
    ],
)
def test_an_imitated_graph_mostly_has_the_calls_and_strides_of_the_real_one(name, options):
    stage, alike = STAGES[name], []
    for program in generated(10, f"imitated/{name}", **{"max_ops": 5, **stage.direct_options, **options}):
        # torch.compile refuses a few programs, such as one that writes through `unfold`.
        with contextlib.suppress(NeedsRealCapture, torch._dynamo.exc.TorchDynamoException):
            real = given_to_the_pass(name, program)
            direct = [Snapshot(module, stage.meta_key) for module in stage.build(program, "cpu").modules]
            sides = (sum(map(layouts, graphs), Counter()) for graphs in (direct, real))
            alike.append(operator.eq(*sides))
    assert sum(alike) >= max(0.7 * len(alike), 5)


@pytest.mark.parametrize("name", ["joint", "post-grad"])
def test_inductor_s_direct_graphs_give_eager_s_gradients(name):
    x = torch.tensor([[0.5, -1.0], [2.0, 3.0]], requires_grad=True)
    program = parse("return F.gelu(x @ y).softmax(-1), x.sum(0)", x=x, y=x.detach().t())
    graphs = STAGES[name].build(program, "cpu")
    actual = graphs.run(graphs.modules, program.example_inputs(), cotangent)
    expected = observe(program.function(), program.example_inputs())
    assert agree(actual, expected)
    assert actual.gradients[0].allclose(expected.gradients[0], atol=1e-5)


def test_a_symbolic_graph_serves_only_the_calls_that_its_guards_accept():
    graphs = STAGES["aten"].build(at_sizes("return x.view(-1, 2) + 1", 4, 6), "cpu")
    assert graphs.accepts([torch.ones(8)])
    assert not graphs.accepts([torch.ones(7)])
    assert graphs.run(graphs.modules, [torch.ones(8)], cotangent).outputs[0].shape == (4, 2)


def test_no_graph_holds_a_fake_constant():
    with pytest.raises(NeedsRealCapture):
        STAGES["aten"].build(at_sizes("return x + 1, torch.tensor([0.5])[:1]", 4, 6), "cpu")


@pytest.mark.parametrize("v2", [False, True])
def test_a_custom_op_that_writes_is_wrapped_as_aot_autograd_wraps_it(v2):
    @torch.library.custom_op(f"fidelity::scale{int(v2)}", mutates_args=["out"])
    def scale(out: torch.Tensor, x: torch.Tensor, by: float) -> None:
        out.copy_(x * by)

    trust([f"fidelity::scale{int(v2)}"])
    program = parse("a = x + 1; return a.relu()", x=[1.0, 2.0])
    call = Step(f"torch.ops.fidelity.scale{int(v2)}.default", (Ref("v0"), Ref("x"), 2.0))
    program = replace(program, steps=(program.steps[0], call, program.steps[1]))
    with torch._inductor.config.patch(enable_auto_functionalized_v2=v2):
        direct, (real,) = (
            Snapshot(STAGES["aten"].build(program, "cpu").modules[0], "val"),
            captured(STAGES["aten"], program),
        )
    assert direct.form() == real.form()
