"""Programs with weights and layers."""

import json
from collections import Counter
from dataclasses import replace

import pytest
import torch
import weighted
from torch import nn

import magi_fuzz
from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.errors import UsageError
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.motifs import LAYER_THEMES
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.generators.variation import grow, vary
from magi_fuzz.oracles.observation import outputs_of
from magi_fuzz.program import interpreter
from magi_fuzz.program.checked import check_defined, is_defined
from magi_fuzz.program.form import check_form
from magi_fuzz.program.steps import Ref, Step
from magi_fuzz.program.tensors import fill, materialise

X = torch.tensor([[1.0, 2.0, 4.0], [0.5, -1.0, 3.0]])


@pytest.fixture(scope="module")
def programs():
    choices, found = SeededChoices(1), []
    for _ in range(200):
        options = Options(1, 4, modules=1.0, spare_ops=10, theme=choices.pick(list(LAYER_THEMES)))
        found += [
            program := generate(choices, options),
            vary(choices, program, options),
            grow(choices, program, options),
        ]
    return list(filter(None, found))


def printed(program):
    scope = {"torch": torch, "nn": nn, "F": nn.functional, "fill": fill}
    exec(str(program), scope)
    return scope["program"], scope["example_inputs"]()


def test_the_printed_module_means_what_the_program_does(programs):
    for program in programs:
        check_form(program)
        check_defined(program)
        assert codec.encode(codec.decode(codec.encode(program))) == codec.encode(program)
        module, inputs = printed(program)
        expected = interpreter.run(program, materialise(program.calls[0]))
        torch.testing.assert_close(tuple(outputs_of(module(*inputs))), expected, rtol=0, atol=0, equal_nan=True)


def test_the_generator_reaches_each_way_of_holding_a_layer(programs):
    seen = Counter()
    for program in filter(lambda each: each.is_module, programs):
        module, layers = printed(program)[0], [step for step in program.steps if step.is_layer]
        seen.update({step.name.rstrip("123d") for step in layers} | {spec.role for spec in program.state.values()})
        seen["Pool"] += any("Pool" in step.name for step in layers)
        seen["training"] += module.training
        seen["nested"] += any("." in name for name, _ in module.named_modules())
        seen["tied"] += len(list(module.named_parameters(remove_duplicate=False))) > len(list(module.parameters()))
        seen["twice"] += len({repr((step.op, step.kwargs)) for step in layers if "weight" in step.kwargs}) < sum(
            "weight" in step.kwargs for step in layers
        )
    wanted = "Linear Conv BatchNorm LayerNorm Embedding Dropout ReLU Pool MultiheadAttention parameter buffer constant"
    assert [name for name in f"{wanted} training nested tied twice".split() if not seen[name]] == []


def test_an_imported_module_keeps_its_layers_and_names():
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.LayerNorm(3, eps=0.5), nn.Linear(3, 3, bias=False)).eval()
    model[2].weight = model[0].weight
    outer = weighted.Scaled()
    outer.block = model
    text = str(magi_fuzz.import_program(outer, X))
    assert 'self.block["1"] = nn.LayerNorm(3, eps=0.5)\n        self.block["2"] = nn.Linear(3, 3, bias=False)' in text
    assert 'self.block["2"].weight = self.block["0"].weight' in text


def test_a_module_whose_layers_are_numbered_at_the_top_imports():
    model = nn.Sequential(nn.Linear(3, 2), nn.ReLU())
    program = magi_fuzz.import_program(model, X)
    assert [step.op for step in program.steps] == ["nn.Linear", "nn.ReLU"]
    module, inputs = printed(program)
    assert torch.equal(module(*inputs), model(X)) and torch.equal(program.function()(X), model(X))


def test_a_module_that_only_dynamo_can_trace_keeps_the_names_of_its_weights():
    class Branching(weighted.Scaled):
        def forward(self, x):
            return self.block(x) if x.dim() == 2 else x

    assert 'F.linear(x0, self.block["0"].weight, self.block["0"].bias)' in str(magi_fuzz.import_program(Branching(), X))


def test_only_a_buffer_may_be_written_to():
    program = magi_fuzz.import_program(weighted.Counting(), X).without_gradients()
    for name, spec in program.state.items():
        writing = replace(program, steps=(*program.steps, Step("Tensor.add_", (Ref(name), 1))))
        assert is_defined(writing) == (spec.role == "buffer")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"name": "norm"', '"name": "norm; import os"', "is not the name of an attribute"),
        ('"name": "norm"', '"name": "__class__"', "is not the name of an attribute"),
        ('"attribute": "total"', '"attribute": "a\\"b"', "is not the name of an attribute"),
        ("nn.BatchNorm1d", "nn.DataParallel", "there is no layer nn.DataParallel"),
        ('"role": "parameter"', '"role": "buffer"', "must be a parameter"),
        ('"role": "buffer"', '"role": "weight"', "role"),
        ('"training": true', '"device": "meta"', "only numbers and words"),
    ],
)
def test_an_edited_case_gets_a_clear_error(old, new, message):
    text = json.dumps(codec.encode(magi_fuzz.import_program(weighted.Counting(), X).without_gradients()))
    assert old in text
    with pytest.raises(UsageError, match=message):
        codec.decode(json.loads(text.replace(old, new)))
