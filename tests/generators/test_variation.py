import pytest
from building import parse

from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options
from magi_fuzz.generators.variation import vary
from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.form import check_form

ORIGINAL = parse("return (x - y).sum(0) * 2", x=[[1.0, 2.0, 3.0]] * 2, y=[[4.0, 5.0, 6.0]] * 2)


@pytest.fixture(scope="module")
def variations():
    choices = SeededChoices(1)
    return [each for each in (vary(choices, ORIGINAL, Options()) for _ in range(600)) if each]


def test_most_attempts_give_a_valid_program(variations):
    assert len(variations) > 350
    for program in variations:
        check_form(program)
        check_defined(program)


NEAR_MISSES = {
    "another dim": lambda program: ".sum(-1)" in str(program) or ".sum(1)" in str(program),
    "a keyword": lambda program: "alpha=" in str(program),
    "operands exchanged": lambda program: "x1 - x0" in str(program),
    "mixed dtypes": lambda program: len({spec.dtype for spec in program.tensor_inputs}) > 1,
    "equal sizes": lambda program: {spec.shape for spec in program.tensor_inputs} == {(2, 2)},
    "broadcasting": lambda program: {spec.shape for spec in program.tensor_inputs} == {(2, 3), (3,)},
    "a strided input": lambda program: any(spec.strides for spec in program.tensor_inputs),
    "an intermediate returned": lambda program: len(program.steps) == 3 and len(program.outputs) > 1,
    "a write": lambda program: program.mutates,
    "a view between": lambda program: any(step.name in ("getitem", "view", "t") for step in program.steps),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_it_reaches(variations, name):
    assert any(map(NEAR_MISSES[name], variations))


def test_an_op_moves_to_the_other_operand():
    original, choices = parse("return torch.cat([-x, y.abs()])", x=[1.0], y=[2.0]), SeededChoices(1)
    assert any("[x0, -x1.abs()]" in str(vary(choices, original, Options())) for _ in range(400))


def test_no_size_comes_to_depend_on_a_rounded_value():
    original, choices = parse("return x[x > 0]", x=[1.0, -1.0]), SeededChoices(1)
    for program in filter(None, (vary(choices, original, Options()) for _ in range(300))):
        made = {step.result: step for step in program.steps}
        masks = [made.get(step.reads[-1]) for step in program.steps if step.name == "getitem" and step.reads[1:]]
        assert all(set(mask.reads) <= set(program.parameters) for mask in masks if mask and mask.name == "gt")


def test_sizes_can_become_symbolic():
    varied = [vary(SeededChoices(seed), ORIGINAL, Options(dynamic=True)) for seed in range(5)]
    assert any(program and program.dynamic and len(program.calls) > 1 for program in varied)
