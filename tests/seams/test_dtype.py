"""A dtype from outside the package. This file is also the user's script, so that what it adds does not leak."""

import subprocess
import sys

import pytest
import torch
from hypothesis import Phase, find, settings

import magi_fuzz.api  # whatever is worked out at import comes before the dtype
from magi_fuzz.corpus.format import SavedCase, dumps, loads
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.generators.variation import vary
from magi_fuzz.program.dtypes import FLOATS, Dtype, add_dtype
from magi_fuzz.trial.verdict import Case, TargetName

NAME, FP8 = "float8_e4m3fnuz", torch.float8_e4m3fnuz


def negates_fp8_copies(graph):
    for node in list(graph.nodes):
        if node.target in ("clone", torch.clone) and node.meta["example_value"].dtype == FP8:
            with graph.inserting_before(node):
                wrong = (-torch.fx.Proxy(node.args[0]).float()).to(FP8)
            node.replace_input_with(node.args[0], wrong.node)


def holds_it(program):
    return program is not None and any(spec.dtype == NAME for spec in program.tensor_inputs)


def main():

    with pytest.raises(ValueError, match="dtypes must be some of"):
        magi_fuzz.Target(negates_fp8_copies, dtypes=[FP8])
    add_dtype(Dtype(NAME, float, -240, 240, has_arithmetic=False, has_gradient=False, specials=(torch.nan, 0.0)))
    assert NAME not in FLOATS

    choices = SeededChoices(1)
    programs = [generate(choices, Options()) for _ in range(200)]
    assert any(map(holds_it, programs))
    assert not any(spec.requires_grad for each in programs for spec in each.tensor_inputs if spec.dtype == NAME)
    assert any(holds_it(vary(choices, each, Options())) for each in programs * 3 if not holds_it(each))
    find(magi_fuzz.programs(dtypes=[FP8]), holds_it, settings=settings(derandomize=True, phases=[Phase.generate]))

    with pytest.raises(magi_fuzz.FaultFound) as found:
        magi_fuzz.fuzz(
            magi_fuzz.Target(negates_fp8_copies, dtypes=[FP8, torch.float32]), stage="dynamo", cases=500, seed=1
        )
    program = found.value.program
    assert (found.value.kind, len(program.steps), holds_it(program)) == ("value", 1, True), program
    assert f"torch.tensor(1.0, dtype=torch.{NAME})" in str(program), program

    saved = SavedCase("abc123", Case(program, TargetName(("user.py:run",), "dynamo")), "value", "pass", "it is wrong")
    assert loads(dumps(saved)) == saved


def test_one_record_reaches_the_generator_the_oracles_the_shrinker_and_the_corpus(tmp_path):
    subprocess.run([sys.executable, __file__], cwd=tmp_path, check=True)


if __name__ == "__main__":
    main()
