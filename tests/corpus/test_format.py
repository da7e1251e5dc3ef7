"""The files in format-1/ are frozen: every later release must open them whole. Add to them; never edit them."""

import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from magi_fuzz import kir
from magi_fuzz.corpus.format import dumps, loads
from magi_fuzz.corpus.store import read_case
from magi_fuzz.errors import UsageError
from magi_fuzz.program.interpreter import run
from magi_fuzz.program.tensors import materialise, storage_key

FROZEN = Path(__file__).parent / "format-1"
FILES = sorted(FROZEN.glob("*.json"))
TEXT = (FROZEN / "numbers.json").read_text()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_nothing_is_lost_in_opening_a_frozen_case(path):
    assert json.loads(dumps(read_case(path)), parse_constant=pytest.fail) == json.loads(path.read_text())


def test_frozen_numbers_are_exact():
    x, n, _ = read_case(FROZEN / "numbers.json").case.program.example_inputs()
    assert repr(x.tolist()) == repr([math.nan, math.inf, -math.inf, -0.0, 0.1, 2.0])
    assert n.tolist() == [2**63 - 1, -(2**63), 2**53 + 1]


def test_frozen_storage_fills_and_calls():
    first, second = map(materialise, read_case(FROZEN / "storage-and-calls.json").case.program.calls)
    x, y, g, big, k = second
    assert (x.tolist(), y.tolist()) == ([[2, 4], [3, 5]], [1, 3, 5])
    assert storage_key(x) == storage_key(y)
    assert (g.dtype, g.requires_grad) == (torch.bfloat16, True)
    assert (big[:6].tolist(), big.sum()) == ([-0.25, -2.0, 2.0, 0.75, 1.25, 0.5], 1.25)
    assert repr((first[-1], k)) == "(0.5, 2)"


def test_frozen_blocks_and_sizes():
    program = read_case(FROZEN / "blocks-and-sizes.json").case.program
    assert program.dynamic
    assert [run(program, materialise(call))[0].tolist() for call in program.calls] == [[-4, -8], [2, 3, 4]]


def test_frozen_origin_settings_and_builtins():
    saved = read_case(FROZEN / "without-a-pass.json")
    assert (saved.origin.layer, saved.origin.part) == ("Inductor", "lowering of tanh")
    assert list(saved.case.inductor_settings.values()) == [1, False]
    assert run(saved.case.program, saved.case.program.example_inputs())[0].tolist() == [3]


def test_frozen_kernel():
    assert kir.run(read_case(FROZEN / "kernel.json").case.program)["y"].tolist() == [7, 2**63 - 1]


def test_frozen_cases_replay(command):
    result = command("replay --device cpu", FROZEN)
    assert [line.split()[0] for line in result.out.splitlines() if ".json" in line] == [
        *("PASSED", "SKIPPED", "SKIPPED", "PASSED"),
        *("XFAILED", "FAILED", "XFAILED", "XFAILED", "SKIPPED"),
    ]
    assert "output 0 is float64, expected float32" in result.out


def test_a_case_saved_by_another_tool_reads_the_same(tmp_path):
    def as_javascript_would(number):
        return int(float(number)) if float(number).is_integer() else float(number)

    document = json.loads(TEXT, parse_float=as_javascript_would) | {"status": "Known", "stage": "DYNAMO"}
    text = json.dumps(document, indent="\t", sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "case.json").write_bytes(text.encode("utf-8-sig"))
    # Sorting also reorders keyword arguments, which mean the same in any order.
    assert json.loads(dumps(read_case(tmp_path / "case.json"))) == json.loads(TEXT)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[:300], "may be cut short"),
        (TEXT.replace('  "status"', '<<<<<<< HEAD\n  "status"'), "merge conflict"),
        (TEXT.replace('"format": 1', '"format": 2'), "upgrade magi-fuzz"),
        (TEXT.replace('"note"', '"nots"', 1), "nots"),
        (TEXT.replace('"known"', '"wontfix"'), "status"),
        (TEXT.replace('"Tensor.clamp"', '"os.system"'), "not a tensor operation"),
        (TEXT.replace('"ref": "v0"', '"ref": "v9"'), "v9 is used before it is defined"),
        ("[]", "a case"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "case.json").write_text(text)
    with pytest.raises(UsageError, match=f"case.json: .*{cause}"):
        read_case(tmp_path / "case.json")


def test_an_op_that_touches_files_is_refused_before_anything_runs(project, command):
    document = json.loads(TEXT) | {"target": ["remove-item"]}
    document["program"]["steps"].insert(0, {"op": "torch.save", "args": [{"ref": "x"}, str(project / "written")]})
    (project / "case.json").write_text(json.dumps(document))
    assert command("replay case.json").code == 2
    assert not (project / "written").exists()


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_damaged_case_loads_or_gives_a_clean_error(data):
    document = json.loads(data.draw(st.sampled_from(FILES)).read_text())
    owner, key = data.draw(st.sampled_from(list(places(document))))
    owner[key] = data.draw(st.sampled_from([None, True, -1, 0.5, "", "x y", [], [[]], {}, {"ref": 1}]))
    try:
        saved = loads(json.dumps(document))
    except UsageError:
        return
    assert dumps(loads(dumps(saved))) == dumps(saved)
