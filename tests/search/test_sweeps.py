import math
from dataclasses import replace

import pytest
import torch
from building import parse

from magi_fuzz.domains.tensor_programs.rules import is_valid
from magi_fuzz.guards.conditions import Switchboard, instrument
from magi_fuzz.guards.records import Forcing
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.printer import function_source
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.search.sweeps.surroundings import SURROUNDINGS, with_sizes_asked
from magi_fuzz.targets.dictionary import read_dictionary
from magi_fuzz.trial.verdict import TargetName

M = torch.ones(2, 2)


def cases_of(judge, spec, count, **order):
    order, seen = SearchOrder(TargetName((spec,), "aten"), "cpu", "1", 1, math.inf, 10, **order), []
    search = Scheduler(order, judge.root)
    for _ in range(count):
        seen.append([])
        result = search.run(order, replace(judge, watch=lambda case, *_: seen[-1].append(case.program)))
        yield seen[-1][0], result.suspect


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("return F.linear(x, y)", "F.linear(x, y, x0)"),
        ("return F.linear(x, y)", "F.linear(x, weight=y)"),
        ("return x.sum(0)", "x.sum(0, False)"),
        ("return (x + y).relu()", "x.relu() + y"),
        ("return (x + y).relu()", "v0.add_(1)"),
        ("return (x + y).relu()", "return v0.relu(), v0"),
        ("return x.sin()", "return x.sin(), x.sin()"),
        ("return x @ y", "return v0, v0 @ y"),
        ("return x.sin() + x.sin()", "x.detach().sin()"),
        ("x.fill_(1); x.zero_(); return y", "x[1]"),
    ],
)
def test_what_is_tried_around_a_rewritten_call(source, wanted):
    tried = (each for group in SURROUNDINGS for each in group(parse(source, x=M, y=M)))
    assert any(wanted in function_source(each) for each in tried if is_valid(each))


def test_a_weight_is_tried_as_a_buffer_that_is_written_to():
    program = parse("return x * w", x=M, w=TensorInput("float32", (2,), (1.0, 2.0), role="parameter"))
    tried = [str(each) for group in SURROUNDINGS for each in group(program) if is_valid(each)]
    assert all(any(write in each for each in tried) for write in ("self.buffer.copy_(", "self.buffer[torch.tensor("))


def test_a_constructor_gets_its_shape_from_a_tensor():
    (program,) = with_sizes_asked(parse("return torch.full((2, 3), 1.0)"))
    assert "torch.full(x0.size(), 1.0)" in function_source(program)


def test_a_size_is_taken_from_what_the_pass_compares_with(judge):
    suspect = next(
        filter(None, (suspect for _, suspect in cases_of(judge, "tests/support/guarded.py:at_one_width", 150)))
    )
    assert any(112 in spec.shape for spec in suspect.case.program.tensor_inputs)


def test_with_an_example_the_unaided_cases_still_come(judge, tmp_path):
    (example := tmp_path / "example.py").write_text(f"import torch\n{parse('return x - 1.0', x=M)}")
    spec = "tests/support/guarded.py:sub_to_add"
    unaided = [str(program) for program, _ in cases_of(judge, spec, 15)]
    aided = [str(program) for program, _ in cases_of(judge, spec, 31, examples=(str(example),))]
    assert aided[1::2] == unaided


def test_an_instrumented_function_does_what_it_did_until_a_guard_is_forced(tmp_path):
    source = "def run(graph):\n if not (graph and (n := len(graph)) > 1) or 'skip' in graph:\n  return\n return n\n"
    (file := tmp_path / "switched.py").write_text(source)
    exec(compile(source, file, "exec"), scope := {})
    run, board = scope["run"], Switchboard()
    guards = {each.text: each for each in instrument(read_dictionary([run]), board)}
    assert {text: each.permits for text, each in guards.items()} == {
        "graph": (True,),
        "(n := len(graph)) > 1": (True,),
        "'skip' in graph": (False,),
    }
    assert [run(each) for each in ([], [1], [1, 2], ["skip", 2])] == [None, None, 2, None]
    with board.forcing(Forcing(guards["'skip' in graph"], False)):
        assert [run(each) for each in ([1], ["skip", 2])] == [None, 2]
