"""What the generator reaches, and that all of it is valid."""

import math
from collections import Counter

import pytest
import torch
from building import generated

from magi_fuzz.domains.tensor_programs.codec import decode, encode
from magi_fuzz.generators.table import OPS
from magi_fuzz.oracles.observation import observe
from magi_fuzz.program import interpreter
from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.dtypes import USUAL
from magi_fuzz.program.form import check_form
from magi_fuzz.program.inputs import Shared


@pytest.fixture(scope="module")
def programs():
    return generated(2500)


def elements(program):
    return [value for spec in program.tensor_inputs if isinstance(spec.data, tuple) for value in spec.data]


def reads(program):
    return [name for step in program.steps for name in step.reads]


def writes_through_a_view(program):
    views = {step.result for step in program.steps if step.name in ("view", "getitem", "t", "narrow", "select")}
    return any(step.mutates and step.reads[0] in views for step in program.steps)


def does_python_arithmetic(program):
    numbers = {step.result for step in program.steps if step.name == "item"}
    return any(step.op.startswith("operator.") and set(step.reads) <= numbers for step in program.steps)


def has_input(wanted):
    return lambda program: any(map(wanted, program.tensor_inputs))


FEATURES = {
    **{dtype: has_input(lambda spec, dtype=dtype: spec.dtype == dtype) for dtype in USUAL},
    "0-d": has_input(lambda spec: spec.shape == ()),
    "size 1": has_input(lambda spec: 1 in spec.shape),
    "empty": has_input(lambda spec: spec.numel == 0),
    "non-contiguous": has_input(lambda spec: spec.strides is not None),
    "shared storage": has_input(lambda spec: isinstance(spec.data, Shared)),
    "requires_grad": has_input(lambda spec: spec.requires_grad),
    "nan": lambda program: any(map(math.isnan, elements(program))),
    "infinity": lambda program: any(map(math.isinf, elements(program))),
    "-0.0": lambda program: "-0.0" in map(repr, elements(program)),
    "several outputs": lambda program: len(program.outputs) > 1,
    "a value used twice": lambda program: len(set(reads(program))) < len(reads(program)),
    "keywords": lambda program: any(step.kwargs for step in program.steps),
    "a write through a view": writes_through_a_view,
    "out=": lambda program: any("out" in step.kwargs for step in program.steps),
    "Python arithmetic": does_python_arithmetic,
}


def test_every_program_runs_and_is_defined(programs):
    for program in programs:
        check_form(program)
        check_defined(program)
        assert len(observe(program.function(), program.example_inputs()).outputs) == len(program.outputs)


def test_each_feature_is_in_one_program_of_a_hundred(programs):
    counts = {name: sum(map(has, programs)) for name, has in FEATURES.items()}
    assert {name: count for name, count in counts.items() if count < len(programs) / 100} == {}


def test_every_op_and_every_form_is_reached(programs):
    used = {step.op for program in programs for step in program.steps}
    assert len({op.name for op in OPS}) >= 200
    assert [op.name for op in OPS if used.isdisjoint(op.spellings + op.in_place_spellings)] == []
    assert {"operator.add", "operator.iadd", "torch.add", "Tensor.add", "Tensor.add_", "F.relu"} <= used


def blocks_in(steps):
    return [block for step in steps for block in step.blocks]


def test_control_flow_is_valid_and_nests():
    programs = generated(120, control_flow=True, spare_ops=20)
    for program in programs:
        check_defined(program)
        assert repr(decode(encode(program))) == repr(program)
    for op in ("torch.cond", "torch.while_loop"):
        assert sum(any(step.op == op for step in program.steps) for program in programs) > 20
    assert sum(any(blocks_in(block.steps) for block in blocks_in(program.steps)) for program in programs) > 10


def test_printed_control_flow_does_what_the_interpreter_does():
    for program in generated(6, control_flow=True, max_ops=4, spare_ops=12, gradients=False):
        torch._dynamo.reset()
        with torch._dynamo.config.patch(capture_scalar_outputs=True):
            printed = observe(program.function(), program.example_inputs()).outputs
        assert repr(tuple(printed)) == repr(interpreter.run(program, program.example_inputs()))


def test_dynamic_programs_ask_for_sizes_and_run_at_several():
    programs = generated(300, dynamic=True)
    users = Counter()
    for program in programs:
        check_defined(program)
        sizes = {step.result for step in program.steps if step.name in ("size", "shape")}
        users.update(step.name for step in program.steps if sizes.intersection(step.reads))
    assert sum(len({str(call) for call in program.calls}) == 3 for program in programs) > 180
    assert {"view", "reshape", "expand", "zeros", "mul", "floordiv"} <= set(users)
    assert {"nonzero", "masked_select"} <= {step.name for program in programs for step in program.steps}


def test_a_seed_fixes_the_programs():
    assert repr(generated(20, seed=1)) == repr(generated(20, seed=1)) != repr(generated(20, seed=2))


def test_large_programs_cross_triton_boundaries():
    sizes = {size for program in generated(150, large=True) for s in program.tensor_inputs for size in s.shape}
    assert {33, 1025, 8193, 70001} <= sizes


def test_generating_leaves_the_global_random_state_alone():
    state = torch.get_rng_state()
    generated(50)
    assert torch.equal(state, torch.get_rng_state())
