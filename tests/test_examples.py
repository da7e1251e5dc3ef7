from pathlib import Path

import pytest
import torch

from magi_fuzz import FaultFound, Target, check, fuzz, import_program
from magi_fuzz.targets.spec import import_module

REPOSITORY = Path(__file__).parents[1]
TORCH_PASSES = {
    name: value
    for name, value in vars(import_module("examples/torch_passes.py:", REPOSITORY)).items()
    if isinstance(value, Target)
}


@pytest.mark.parametrize("name", TORCH_PASSES)
def test_a_pass_from_torch_fires_on_its_example(name):
    assert fuzz(TORCH_PASSES[name], cases=1).fired == 1


def test_the_engines_fusion_fires_and_only_the_faulty_one_fails():
    engine = import_module("examples/inference_engine.py:", REPOSITORY)
    assert fuzz(engine.sound, cases=1).fired == 1
    mixed = import_program(engine.layer, torch.ones(2, 4).half(), torch.ones(2, 4), torch.ones(4))
    assert check(mixed, engine.sound) is False
    with pytest.raises(FaultFound, match="float16, expected float32"):
        check(mixed, engine.faulty)


def test_the_transformer_has_a_hundred_ops():
    assert len(import_program(REPOSITORY / "examples/transformer.py").steps) >= 100
