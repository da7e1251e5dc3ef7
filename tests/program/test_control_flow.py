import json

import pytest
import torch
from building import parse

from magi_fuzz.domains.tensor_programs.codec import decode, encode
from magi_fuzz.domains.tensor_programs.steps import renamed
from magi_fuzz.errors import UsageError
from magi_fuzz.program import interpreter
from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.defined import UndefinedBehaviour
from magi_fuzz.program.printer import function_source


def program(source, p=True):
    return parse(source, p=torch.tensor(p), x=[1.0, 2.0])


def loop(trips, body="b * 2"):
    counter = "torch.zeros((), dtype=torch.int64)"
    return program(f"return torch.while_loop(lambda i, a: i < {trips}, lambda j, b: (j + 1, {body}), ({counter}, x))")


def result(program):
    return interpreter.run(program, program.example_inputs())[0].tolist()


def test_the_interpreter_takes_one_branch_and_each_trip():
    source = "return torch.cond(p, lambda: -x, lambda: x + 1)"
    assert [result(program(source, p)) for p in (True, False)] == [[-1, -2], [2, 3]]
    assert [result(loop(trips)) for trips in (0, 3)] == [[1, 2], [8, 16]]


def test_a_short_block_is_a_lambda_and_what_it_reads_stays_outside():
    source = function_source(renamed(program("a = x * 2; return torch.cond(p, lambda: -a, lambda: x + 1)")))
    assert source == "def program(x, y):\n    a = y * 2\n    return torch.cond(x, lambda: -a, lambda: y + 1)\n"


def test_a_long_block_is_a_function():
    source = function_source(renamed(loop(2, "torch.sigmoid(torch.sigmoid(torch.sigmoid(b)))")))
    assert "    def body_k(e, f):\n        g = e + 1\n        j = torch.sigmoid(" in source


@pytest.mark.parametrize(
    ("refused", "words"),
    [
        (program("return torch.cond(p, lambda: -x, lambda: x.view(2))"), "returns an alias"),
        (program("return torch.cond(p, lambda: -x, lambda: x.sum())"), "different results"),
        (program("return torch.cond(p, lambda: x.long(), lambda: x.long() // 0)"), "by zero"),
        (program("v = x[:]; return torch.cond(p, lambda: -x, lambda: -v)"), "share storage"),
        (loop(0, "b.sum()"), "changes the shape"),
        (program("x.unsqueeze_(0); return x + 1"), "reshaping an input"),
    ],
)
def test_what_torch_forbids_is_refused_even_in_a_block_that_does_not_run(refused, words):
    with pytest.raises(UndefinedBehaviour, match=words):
        check_defined(refused)


def test_a_loop_that_does_not_end_is_an_error():
    with pytest.raises(RuntimeError, match="does not end"):
        result(loop(10**9))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"outputs": ["v2"]', '"outputs": ["v0"]', "v0 is used before it is defined"),
        ('"return": "v0"', '"return": ["v0"]', "not the blocks"),
        ('"op": "torch.cond"', '"op": "torch.add"', "not the blocks"),
        ('"op": "operator.neg"', '"op": "os.system"', "not a tensor operation"),
        ('"parameters": []', '"parameters": ["a=print()"]', "not a name"),
        (
            '"let": "v0", "op": "operator.neg", "args": [{"ref": "x"}]',
            '"let": "v0", "op": "torch.load", "args": []',
            "torch.load",
        ),
    ],
)
def test_a_malformed_block_is_refused(old, new, words):
    text = json.dumps(encode(program("return torch.cond(p, lambda: -x, lambda: x + 1)")))
    with pytest.raises(UsageError, match=words):
        decode(json.loads(text.replace(old, new))).function()
