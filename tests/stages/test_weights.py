"""The stages whose passes are given weights, and the ways in which such passes are called."""

import contextlib
import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import weighted
from torch import nn
from torch.fx.experimental.optimization import remove_dropout

import magi_fuzz
from magi_fuzz import FaultFound, NothingTested, Target, UsageError
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.generators.variation.sweep import swept
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.steps import Ref, Step
from magi_fuzz.stages import STAGES
from magi_fuzz.stages.stage import NeedsRealCapture

X = torch.tensor([[1.0, 2.0, 4.0], [0.5, -1.0, 3.0]])
FLAGS = "--backend eager --workers 1 --seed 1 --no-cache --max-findings 1"


def imported(model, *inputs):
    torch.manual_seed(0)
    return magi_fuzz.import_program(model() if isinstance(model, type) else model, *(inputs or [X]))


def fault(program, target, stage, **options):
    with pytest.raises(FaultFound) as found:
        magi_fuzz.check(program, target, stage=stage, **options)
    return found.value


@pytest.mark.parametrize("sound", [weighted.folds, weighted.lifts_scale])
def test_a_pass_may_rewrite_and_add_weights(sound):
    assert magi_fuzz.check(imported(weighted.Scaled), sound, stage="export")
    assert magi_fuzz.check(imported(weighted.Scaled), sound, stage="export", backend="aot-eager")


@pytest.mark.parametrize(
    "target",
    [
        weighted.forgets_bias,
        weighted.ForgetsBias,
        weighted.drops_bias_input,
        weighted.returns_forward,
        Target(factory=lambda ep: weighted.ForgetsBias(ep)),
        Target(lambda anything: weighted.forgets_bias(anything), takes="program"),
        Target(lambda gm, exported_program: weighted.forgets_bias(exported_program)),
    ],
)
def test_each_way_of_calling_shows_the_fault(target):
    assert fault(imported(weighted.Scaled), target, "export").kind == "value"


def test_a_weight_that_the_signature_still_names_may_not_go():
    found = fault(imported(weighted.Scaled), weighted.loses_a_weight, "export")
    assert (found.kind, "has no value for block.0.bias" in str(found)) == ("invalid-graph", True)


@pytest.mark.parametrize("target", [weighted.returns_flag_first, weighted.returns_a_dict, weighted.returns_a_closure])
def test_a_result_that_cannot_be_used_is_an_error(target):
    with pytest.raises(UsageError, match="cannot tell the rewritten graph"):
        magi_fuzz.check(imported(weighted.Scaled), target, stage="aten")


def test_statistics_are_no_result():
    assert not magi_fuzz.check(imported(weighted.Scaled), weighted.returns_statistics, stage="aten")


def test_a_stage_with_no_exported_program_says_which_have_one():
    with pytest.raises(UsageError, match="stage aten lacks; these have one: export, core-aten, edge"):
        magi_fuzz.check(imported(weighted.Scaled), weighted.folds, stage="aten")


@pytest.mark.parametrize(
    ("target", "stage", "name"),
    [
        (weighted.drops_buffer_write, "symbolic-trace", "total"),
        (weighted.doubles_momentum, "symbolic-trace", "norm.running_mean"),
        (weighted.writes_back_input, "export", "total"),
        (weighted.drops_buffer_write, "dynamo", "total"),
    ],
)
def test_buffers_are_observed_by_name(target, stage, name):
    found = fault(imported(weighted.Counting), target, stage)
    assert (found.kind, f"input {name} ends as" in str(found)) == ("mutation", True)


@pytest.mark.parametrize("backend", ["eager", "aot-eager"])
def test_a_buffer_is_followed_into_a_submodule(backend):
    assert magi_fuzz.check(imported(weighted.Counting), weighted.splits, stage="symbolic-trace", backend=backend)


@pytest.mark.parametrize("stage", ["unlifted", "frozen", "symbolic-trace"])
def test_weights_can_be_attributes(stage):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x + self.shift

    assert fault(imported(Shifted), weighted.halves_constants, stage).kind == "value"


def test_a_program_that_tracing_changes_is_refused_and_not_judged():
    def adds(x):
        x += 1
        return x.sin()

    def swaps(gm):
        gm.graph.find_nodes(op="call_method", target="sin")[0].target = "cos"

    with pytest.raises(NothingTested, match="symbolic-trace itself changes a mutation"):
        magi_fuzz.check(magi_fuzz.import_program(adds, X), swaps, stage="symbolic-trace")


def test_a_pass_may_say_that_it_is_only_for_eval():
    with pytest.raises(NothingTested, match="refused: the pass takes no model in training"):
        magi_fuzz.check(imported(weighted.Counting), weighted.only_for_eval, stage="symbolic-trace")


def test_an_alias_is_seen_at_core_aten_but_not_one_of_a_weight():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2, 3))

        def forward(self, x):
            return self.weight.t(), x.clone() + 1

    assert fault(imported(lambda x: x.clone()), weighted.removes_clones, "core-aten").kind == "alias"
    assert magi_fuzz.check(imported(Both), weighted.removes_clones, stage="core-aten", backend="aot-eager")


@pytest.mark.parametrize("stage", ["export", "core-aten"])
def test_a_size_that_is_baked_in_fails_at_another(stage):
    def bakes(gm):
        for node in gm.graph.find_nodes(op="call_function", target=torch.ops.aten.sym_size.int):
            seen = {node: node.meta["val"].node.hint}
            for user in list(node.users):
                user.args = torch.fx.map_arg(user.args, lambda each, seen=seen: seen.get(each, each))

    program = magi_fuzz.import_program(lambda x: x * x.size(0), X, dynamic=True)
    other = magi_fuzz.import_program(lambda x: x * x.size(0), torch.ones(4, 3), dynamic=True)
    assert fault(replace(program, calls=program.calls + other.calls), bakes, stage).kind == "guard"


@pytest.mark.parametrize("stage", ["export", "core-aten"])
def test_recorded_programs_hold_the_calls_of_real_exports(stage):
    def calls(module):
        nodes = [node for node in module.graph.nodes if node.op == "call_function"]
        return sorted(str(node.target) for node in nodes if node.users and "getitem" not in str(node.target))

    choices, alike, built = SeededChoices(stage), 0, 0
    while built < 12:
        program = generate(choices, Options(1, 3, gradients=False, item_dtypes=(), writes=False, modules=0.7))
        try:
            (direct,) = STAGES[stage].build(program, "cpu").modules
        except NeedsRealCapture:
            continue
        real, _ = STAGES[stage].capture(program.function(), program.example_inputs(), False)
        built, alike = built + 1, alike + (calls(direct) == calls(real))
    assert alike >= 10


@pytest.mark.parametrize(
    ("name", "stage", "cases"), [("relu_to_tanh", "symbolic-trace", 100), ("ForgetsBias", "export", 400)]
)
def test_found_unaided_at_its_own_stage_saved_and_replayed(project, repository, fuzz, command, name, stage, cases):
    source = (repository / "tests/support/weighted.py").read_text()
    (project / "weighted.py").write_text(source)
    result, summary = fuzz(f"--pass weighted.py:{name} --cases {cases} {FLAGS}")
    (finding,) = summary["findings"]
    assert (result.code, finding["stage"], finding["repro_exit_code"]) == (1, stage, 1)
    assert finding["ops"] <= 2 and f"--stage {stage}" in result.out and "class Model(nn.Module)" in result.out
    assert json.loads((project / finding["case"]).read_text())["format"] == 3
    assert (command("replay").code, command("show", finding["case"]).code, command("report").code) == (1, 0, 0)
    mended = source.replace("nn.Tanh()", "nn.ReLU()").replace("_fold(self.program, 1)", "_fold(self.program, 2)")
    (project / "weighted.py").write_text(mended)
    assert "magi_fuzz" not in (project / finding["repro"]).read_text()
    assert subprocess.run([sys.executable, finding["repro"]], capture_output=True).returncode == 0


def test_a_sweep_changes_each_argument_of_a_call_in_turn():
    layered = magi_fuzz.import_program(nn.Linear(3, 2, bias=False), torch.ones(2, 3)).without_gradients()
    kept, decomposed = (STAGES[name].in_aten(layered) for name in ("export", "core-aten"))
    assert [[step.name for step in each.steps] for each in (kept, decomposed)] == [["linear"], ["permute", "mm"]]
    assert any("bias=self.weight" in str(each) for each in swept(SeededChoices(1), kept, [0]))
    assert [0, 1] in [each.steps[0].args[1] for each in swept(SeededChoices(1), decomposed, [0])]

    mean = STAGES["core-aten"].in_aten(magi_fuzz.import_program(lambda x: x.mean(1), torch.ones(2, 3)))
    others = list(swept(SeededChoices(1), mean, [0]))
    calls = {(repr(each.steps[0].args[1]), *each.steps[0].kwargs) for each in others}
    assert calls >= {("None",), ("[]",), ("[-1]",), ("[1]", "keepdim"), ("[1]", "dtype")}
    assert {len(each.tensor_inputs[0].shape) for each in others} == {0, 1, 2}


def test_a_call_that_cannot_be_recorded_is_not_swept():
    inputs = {"x": TensorInput("float32", (1,), (1.0,)), "dim": TensorInput("int64", (), (0,))}
    program = Program((inputs,), (Step("torch.ops.aten.sum.dim_IntList", (Ref("x"), [Ref("dim")]), {}, "a"),), ("a",))
    assert STAGES["aten"].in_aten(program) is None


def test_a_graph_that_returns_nothing_may_lose_its_output_node():
    program = Program(({"x": TensorInput("float32", (), (1.0,))},), (Step("Tensor.add_", (Ref("x"), 1)),), ())
    assert magi_fuzz.check(program, remove_dropout, stage="symbolic-trace")


def test_attention_on_a_nan_is_undecided_since_eagers_own_kernels_differ():
    def by_softmax(graph):
        for node in graph.find_nodes(op="call_function", target=nn.functional.scaled_dot_product_attention):
            node.target = lambda q, k, v: (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v

    def attention(x):
        return nn.functional.scaled_dot_product_attention(x, x, x)

    assert magi_fuzz.check(magi_fuzz.import_program(attention, torch.rand(1, 3, 2)), by_softmax, stage="dynamo")
    program = magi_fuzz.import_program(attention, torch.tensor([[[torch.nan, 1.0]]]))
    with contextlib.suppress(magi_fuzz.NothingTested):  # on some releases they agree
        magi_fuzz.check(program, by_softmax, stage="dynamo")
