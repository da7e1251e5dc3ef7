import pytest
import torch
from hypothesis import find, given, settings

from magi_fuzz import Program, programs
from magi_fuzz.program.checked import check_defined

SEEDED = settings(max_examples=100, derandomize=True, database=None, deadline=None)


@SEEDED
@given(programs())
def test_drawn_programs_are_defined(program):
    assert isinstance(program, Program)
    check_defined(program)


@SEEDED
@given(programs(min_ops=2, max_ops=4, dtypes=[torch.float16], gradients=False))
def test_options_are_honoured(program):
    assert 2 <= len(program.steps) <= 4
    assert all(x.dtype == torch.float16 and not x.requires_grad for x in program.example_inputs())


@settings(SEEDED, max_examples=15)
@given(programs(max_ops=14, control_flow=True, dynamic=True))
def test_control_flow_and_symbolic_sizes_can_be_asked_for(program):
    assert program.dynamic
    assert len(program.all_steps) <= 14
    check_defined(program)


def test_hypothesis_shrinks_a_program():
    smallest = find(programs(max_ops=4), lambda program: len(program.parameters) > 1, settings=SEEDED)
    assert (len(smallest.steps), len(smallest.parameters)) == (1, 2)


@pytest.mark.parametrize("options", [{"min_ops": 0}, {"min_ops": 5, "max_ops": 4}, {"dtypes": [torch.uint16]}])
def test_impossible_options_are_refused(options):
    with pytest.raises(ValueError):
        programs(**options)
