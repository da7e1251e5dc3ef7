import math
import textwrap

import pytest
import torch
from building import generated, parse

from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.observation import observe
from magi_fuzz.program import interpreter, tensors
from magi_fuzz.program.printer import function_source, input_lines


@pytest.mark.parametrize(
    "body",
    [
        "return (x + y) * x",
        "return x - (y - x)",
        "return (-x) ** 2",
        "return (x < y) < x",
        "return (x + 1).sum(0, keepdim=True)",
        "return torch.cat([x, y], dim=-1).to(torch.float16)",
        "return x[..., 1::2], y[None, :-1]",
        "x[0] = y[1]\nreturn x",
        "x += y\nreturn F.relu(x)",
    ],
)
def test_source_reads_as_it_was_typed(body):
    program = parse(body, x=[1.0, 2.0], y=[3.0, 4.0])
    assert function_source(program) == f"def program(x, y):\n{textwrap.indent(body, '    ')}\n"


def test_a_read_is_not_folded_past_a_write():
    source = function_source(parse("a = x * 2; x.add_(1); return a + x", x=[1.0]))
    assert source.splitlines()[1:] == ["    v0 = x * 2", "    x.add_(1)", "    return v0 + x"]


def test_special_numbers_are_written_as_torch_names():
    (line,) = input_lines(parse("return -x", x=[math.nan, -math.inf, -0.0]).calls[0])
    assert line == "x = torch.tensor([torch.nan, -torch.inf, -0.0])"


@pytest.mark.parametrize(("count", "large"), [(400, False), (30, True)])
def test_printed_programs_do_what_the_interpreter_does(count, large):
    for program in generated(count, large=large):
        printed = {"torch": torch, "F": torch.nn.functional, "fill": tensors.fill}
        exec(str(program), printed)

        def interpret(program=program):
            return observe(lambda *given: interpreter.run(program, given), program.example_inputs())

        actual = observe(printed["program"], printed["example_inputs"]())
        comparison = Comparison(interpret(), actual, program.parameters, interpret)
        assert next(differences(comparison), None) is None and comparison.undecided is None, str(program)
