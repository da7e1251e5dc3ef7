import json
import math
import re

import pytest
import torch
from building import generated, parse

from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.errors import UsageError


def through_json(program):
    return codec.decode(json.loads(json.dumps(codec.encode(program), allow_nan=False)))


def as_javascript_would(text):
    """Every number is a double there, and a whole one is written without its point."""

    def number(digits):
        return int(float(digits)) if float(digits).is_integer() else float(digits)

    return json.loads(text, parse_float=number, parse_int=number)


def test_generated_programs_survive_strict_json():
    for program in generated(400) + generated(30, large=True):
        assert repr(through_json(program)) == repr(program)


def test_numbers_survive_a_tool_that_keeps_only_doubles():
    program = parse(
        "return x * 2.0, x * -0.0, y + 9007199254740993",
        x=[math.nan, math.inf, -math.inf, -0.0, 2.0],
        y=torch.tensor([2**63 - 1, -(2**63), 2**53 + 1]),
    )
    assert repr(codec.decode(as_javascript_would(json.dumps(codec.encode(program))))) == repr(program)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Tensor.add"', '"os.system"', "not a tensor operation"),
        ('"Tensor.add"', '"torch.add(); import os"', "is not a name"),
        ('"alpha"', '"alpha=print()"', "is not a name"),
        ('"name": "x"', '"name": "torch"', "reserved"),
        ('{"ref": "x"}', '{"ref": "nowhere"}', "used before it is defined"),
        ('"float32"', '"float31"', "must be one of"),
        ('"shape": [2]', '"shape": [3]', "needs 3 values but has 2"),
        ('"shape": [2]', '"shape": [2], "colour": 1', "unknown key 'colour'"),
        ("[1.0, 2.0]", '[1.0, "two"]', "not of type float"),
    ],
)
def test_a_damaged_program_is_refused_with_the_cause(old, new, message):
    text = json.dumps(codec.encode(parse("return x.add(1, alpha=2)", x=[1.0, 2.0])))
    assert old in text
    with pytest.raises(UsageError, match=re.escape(message)):
        codec.decode(json.loads(text.replace(old, new)))
