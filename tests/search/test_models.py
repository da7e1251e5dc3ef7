"""What real models contain, and how they are cut down."""

import dataclasses
import weakref

import pytest
import torch
from torch import nn

import magi_fuzz
from magi_fuzz.domains.tensor_programs.cutting import Windows, downsized, elements_of
from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.observation import observe
from magi_fuzz.program.checked import is_defined
from magi_fuzz.program.inputs import Fill
from magi_fuzz.program.tensors import _filled, fill
from magi_fuzz.search.neighbourhoods import Neighbourhoods

MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5003, 64)
        layer = nn.TransformerEncoderLayer(64, 4, 128, 0.0, lambda x: x.relu(), batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)

    def forward(self, *, ids, power=2):
        torch._C._log_api_usage_once("model")
        hidden = self.encoder(self.embedding(ids))
        {extra}
        return hidden**power

torch.manual_seed(0)
program = Model().eval().requires_grad_(False)

def example_inputs():
    return {{"ids": torch.arange(12).view(2, 6) * 400, "power": {power}}}
"""
SQUARE = """
import torch
def run(graph: torch.fx.Graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.pow.Tensor_Scalar):
        node.target, node.args = torch.ops.aten.mul.Tensor, (node.args[0], node.args[0])
"""
FLAGS = "--pass square.py:run --stage aten --backend eager"


def write(folder, power, extra=""):
    (folder / "model.py").write_text(MODEL.format(power=power, extra=extra))
    (folder / "square.py").write_text(SQUARE)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("model"), 3)
    scope = {}
    exec((folder / "model.py").read_text(), scope)
    return magi_fuzz.import_program(lambda ids: scope["program"](ids=ids), scope["example_inputs"]()["ids"])


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    weight: torch.Tensor


def test_dataclasses_autocast_and_no_grad_regions_keep_their_meaning():
    def function(batch):
        with torch.no_grad():
            frozen = batch.x * 2
        with torch.autocast("cpu", torch.bfloat16):
            narrow = batch.x @ batch.weight
            with torch.autocast("cpu", enabled=False):
                wide = batch.x @ batch.weight
            return Batch(frozen, narrow + wide).x, narrow, wide, narrow + wide

    batch = Batch(torch.rand(2, 3).requires_grad_(), torch.rand(3, 3))
    program = magi_fuzz.import_program(function, batch)
    actual, expected = program.function()(*program.example_inputs()), function(batch)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert [each.requires_grad for each in actual] == [False, True, True, True]


def test_few_small_windows_cover_a_deep_model(model):
    windows = Windows(model)
    parts = [downsized(windows.part(each)) for each in windows.covering(12)]
    assert sum(len(each.steps) for each in parts) < len(model.steps) and all(map(is_defined, parts))
    assert {step.op for each in parts for step in each.steps} == {step.op for step in model.steps}
    assert max(map(elements_of, parts)) < elements_of(model) / 50


def test_a_seed_is_the_neighbourhood_in_which_the_pass_fires(model):
    neighbourhoods = Neighbourhoods([model], (found := []).append)
    while program := neighbourhoods.next():
        neighbourhoods.note(program, fired="relu" in {step.name for step in program.steps})
    assert [[step.name for step in each.steps][len(each.steps) // 2] for each in found] == ["relu", "relu"]
    assert [len(each.steps) for each in found] == [1, 5]


def test_check_goes_to_the_region_that_is_wrong_and_only_if_the_model_is(project, command):
    write(project, 3)
    result = command(f"check model.py {FLAGS}")
    assert (result.code, "def program(x):\n        return x ** " in result.out) == (1, True)
    write(project, 2)
    assert command(f"check model.py {FLAGS}").code == 0


def test_a_model_with_a_graph_break_is_an_example(project, fuzz):
    write(project, 3, extra="hidden = hidden.neg() if hidden.sum() > 0 else hidden")
    result, summary = fuzz(f"{FLAGS} --example model.py --workers 1 --seed 1 --cases 12 --max-findings 1")
    assert (result.code, [each["ops"] for each in summary["findings"]]) == (1, [1])


def test_a_large_fill_is_the_same_in_pieces():
    assert torch.equal(_filled(Fill(200_001, 7, -9, 9, 4), torch.float64), fill(200_001, 7, -9, 9, 4))


def test_the_rounding_oracle_holds_one_run_at_a_time():
    layer, alive, most = nn.Linear(8, 8), weakref.WeakSet(), []

    def run(shift=0.0):
        most.append(len(alive))
        alive.add((output := layer(torch.ones(8)).detach().floor() + shift).untyped_storage())
        return observe(lambda: output, [])

    assert [each.kind for each in differences(Comparison(run(), run(5.0), [], run))] == ["value"]
    assert len(most) > 12 and max(most) <= 3
