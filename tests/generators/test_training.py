import json

import pytest
import torch
from building import generated, parse

from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.domains.tensor_programs.running import Interpreted
from magi_fuzz.errors import UsageError
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.motifs.training import TRAINING
from magi_fuzz.generators.near_valid import near_valid
from magi_fuzz.generators.programs import Options
from magi_fuzz.oracles.observation import observe
from magi_fuzz.program.checked import is_defined, is_rejected
from magi_fuzz.program.dtypes import COMPLEX, FLOATS
from magi_fuzz.program.form import check_form
from magi_fuzz.program.training.library import LIBRARY
from magi_fuzz.program.training.wrappers import WRAPPERS

NEEDED = {
    "checkpoint": {"checkpoint", "dropout"},
    "autocast": {"autocast", "no_grad"},
    "autograd-function": {"Function"},
    "transform": {op.rpartition(".")[2] for op in WRAPPERS if ".func." in op} | {"Function"},
    "foreach": {"_foreach_add_", "_foreach_mul"},
    "training-norm": {"batch_norm", "instance_norm"},
    "writing-custom-op": set(LIBRARY),
    "random-draws": {"dropout", "randint", "rand_like"},
}


def require_faithful(program):
    """Saved, printed and interpreted, it is one program."""
    assert repr(codec.decode(json.loads(json.dumps(codec.encode(program), allow_nan=False)))) == repr(program)
    assert is_defined(program), str(program)
    compile(str(program), "program.py", "exec")
    runnable = Interpreted(program, "cpu")
    expected, actual = (
        observe(each, runnable.arguments(0)) for each in (runnable.eager, runnable.through(lambda f: f))
    )
    for part in ("outputs", "inputs", "gradients"):
        torch.testing.assert_close(
            list(getattr(actual, part)), list(getattr(expected, part)), rtol=0, atol=0, equal_nan=True
        )


@pytest.mark.parametrize("theme", TRAINING)
def test_a_theme_makes_its_ops_and_prints_what_it_runs(theme):
    programs = generated(80, theme=theme, min_ops=1, max_ops=3, spare_ops=30, hunting=True, dtypes=FLOATS)
    assert NEEDED[theme] <= {step.name for program in programs for step in program.all_steps}
    for program in programs:
        require_faithful(program)


def test_complex_inputs_are_saved_and_printed_exactly():
    programs = generated(90, dtypes=(*COMPLEX, "float32"), max_ops=4, hunting=True)
    assert sum(any(spec.dtype in COMPLEX for spec in each.tensor_inputs) for each in programs) > 10
    for program in programs:
        require_faithful(program)
        scope = {"torch": torch, "F": torch.nn.functional}
        if "fill(" not in str(program):
            exec(str(program), scope)
            torch.testing.assert_close(
                scope["example_inputs"](), program.example_inputs(), rtol=0, atol=0, equal_nan=True
            )


def test_a_wrapper_may_not_write():
    (program,) = generated(1, theme="checkpoint", min_ops=1, max_ops=1, spare_ops=30, dtypes=FLOATS)
    document = codec.encode(program)
    block = next(step for step in document["steps"] if "checkpoint" in step["op"])["args"][0]["block"]
    block["steps"].insert(0, {"op": "Tensor.zero_", "args": [{"ref": block["parameters"][0]}]})
    check_form(program)
    with pytest.raises(UsageError, match="not the blocks"):
        codec.decode(document)


def test_near_valid_programs_are_rejected_where_it_matters():
    choices, program = SeededChoices(0), parse("return x.index_select(0, i)", x=[1.0, 2.0], i=[0, 1])
    found = list(filter(None, (near_valid(choices, program, Options(), only_values=True) for _ in range(10))))
    assert len(found) > 5
    assert all(each.steps == program.steps and not is_defined(each) for each in found)
    # A compiler may drop a call that nothing reads, and may run what eager only lacks a kernel for.
    assert not is_rejected(parse("x.index_select(0, i); return x", x=[1.0], i=[5]))
    assert not is_rejected(parse("return x.erfinv()", x=[1j]))
