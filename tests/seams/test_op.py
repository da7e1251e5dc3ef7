"""An op from outside the package. This file is also the user's script, so that what it adds does not leak."""

import subprocess
import sys

import pytest
import torch

import magi_fuzz.api  # whatever is worked out at import comes before the op
from magi_fuzz.corpus.format import SavedCase, dumps, loads
from magi_fuzz.domains.tensor_programs.features import program_features
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.generators.table import ALSO_IN_PLACE, METHOD, TENSOR_BINARY, UNARY, Op, add_ops
from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.defined import UndefinedBehaviour
from magi_fuzz.program.dtypes import DTYPES, INTEGERS
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.ops import resolve
from magi_fuzz.program.semantics import SELECTIONS, Undefined
from magi_fuzz.program.steps import Ref, Step
from magi_fuzz.trial.verdict import Case, TargetName

OVERFLOWS = Undefined("a multiple that overflows", lambda x, y, **_: ((x.double() * y).abs() > 127).any())
LCM = Op("lcm", TENSOR_BINARY, INTEGERS, ALSO_IN_PLACE, undefined=OVERFLOWS, rounding=[SELECTIONS], like="gcd")


def multiplies(graph):
    for node in graph.nodes:
        if node.target in ("lcm", torch.lcm):
            node.op, node.target = "call_function", torch.mul


def main():
    add_ops("arithmetic", LCM)
    assert "lcm" in SELECTIONS

    choices, options = SeededChoices(1), Options(dtypes=("int64", "int8"), favoured=frozenset({"lcm"}), theme="write")
    programs = [generate(choices, options) for _ in range(150)]
    assert {step.op for each in programs for step in each.steps} >= {"torch.lcm", "Tensor.lcm", "Tensor.lcm_"}
    call = {"x": TensorInput("int8", (), (100,)), "y": TensorInput("int8", (), (3,))}
    with pytest.raises(UndefinedBehaviour, match="a multiple that overflows"):
        check_defined(magi_fuzz.Program((call,), (Step("torch.lcm", (Ref("x"), Ref("y")), {}, "a"),), ("a",)))

    with pytest.raises(magi_fuzz.FaultFound) as found:
        magi_fuzz.fuzz(multiplies, stage="dynamo", cases=500, seed=1)
    program = found.value.program
    assert [step.op for step in program.steps] == ["Tensor.lcm"], program
    assert program_features(program) == {"gcd"}

    saved = SavedCase("abc123", Case(program, TargetName(("user.py:run",), "dynamo")), "value", "pass", "it is wrong")
    assert loads(dumps(saved)) == saved

    # The dispatcher does not know this one.
    with pytest.raises(magi_fuzz.UsageError, match="not a tensor operation"):
        resolve("Tensor.nelement")
    add_ops("rare", Op("nelement", UNARY, DTYPES, METHOD))
    assert resolve("Tensor.nelement")(torch.ones(3)) == 3


def test_one_row_reaches_the_generator_the_checks_the_shrinker_and_the_corpus(tmp_path):
    subprocess.run([sys.executable, __file__], cwd=tmp_path, check=True)


def test_the_table_needs_no_torch():
    code = "import sys, magi_fuzz.domains.tensor_programs.features; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    main()
