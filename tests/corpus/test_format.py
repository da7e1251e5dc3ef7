"""The files in format-*/ are frozen: every later release must open them whole. Add to them; never edit them."""

import contextlib
import json
import math
import sys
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
from magi_fuzz.report.cases import program_and_results, sentence

FROZEN = Path(__file__).parent / "format-1"
FILES = sorted(FROZEN.parent.glob("format-*/*.json"))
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
    assert (saved.origin.layer, str(saved.origin.part)) == ("Inductor", "lowering of tanh")
    assert list(saved.case.inductor_settings.values()) == [1, False]
    assert run(saved.case.program, saved.case.program.example_inputs())[0].tolist() == [3]


def test_frozen_kernel():
    assert kir.run(read_case(FROZEN / "kernel.json").case.program)["y"].tolist() == [7, 2**63 - 1]


def test_frozen_wrappers():
    program = read_case(FROZEN.parent / "format-5/wrappers.json").case.program
    squares, jacobian = [4, 9], [[4, 0], [0, 6]]
    assert [each.tolist() for each in run(program, program.example_inputs())] == [
        *(squares, [[4, 6], [6, 9]], [-2, -3], squares, squares),
        *([8, 18], [8, 18], [3, 2], jacobian, jacobian),
    ]


def test_frozen_complex_numbers_and_custom_ops():
    program = read_case(FROZEN.parent / "format-5/complex-and-custom-ops.json").case.program
    results = run(program, inputs := program.example_inputs())
    assert [each.tolist() for each in (*results, *inputs[1:])] == [[-3 + 4j, -0.25], [23], [0], [21]]


def test_frozen_script():
    file = read_case(FROZEN.parent / "format-5/reduced-script.json").case.program
    assert (file.path, file.function, file.fullgraph, file.cuts) == ("report.py", 1, True, {32: 2})


def test_frozen_training_code_replays(command):
    lines = command("replay", FROZEN.parent / "format-5").out.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["PASSED", "SKIPPED", "PASSED"]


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
        (TEXT.replace('"format": 1', '"format": 99'), "upgrade magi-fuzz"),
        (TEXT.replace('"note"', '"nots"', 1), "nots"),
        (TEXT.replace('"known"', '"wontfix"'), "status"),
        (TEXT.replace('"Tensor.clamp"', '"os.system"'), "not a tensor operation"),
        (TEXT.replace('"ref": "v0"', '"ref": "v9"'), "v9 is used before it is defined"),
        ("[]", "a case"),
        (TEXT.replace('  "status"', '  "status": "new",\n  "status"'), "'status' twice"),
        (TEXT.replace('"ref": "v0"', '"tuple": ' + "[" * 120 + "]" * 120), "nested too deeply"),
        ("[" * 100_000, "nested too deeply"),
        (TEXT.replace('"shape": [6]', '"shape": [100000, 100000], "strides": [0, 0]'), "elements in its tensors"),
        (
            TEXT.replace('"steps": [', '"steps": [' + '{"op": "torch.neg", "args": [{"ref": "x"}]},' * 10_000),
            "steps, and the limit",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "case.json").write_text(text)
    with pytest.raises(UsageError, match=f"case.json: .*{cause}"):
        read_case(tmp_path / "case.json")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "case.json").open("w") as file:
        file.truncate(1 << 36)
    with pytest.raises(UsageError, match="larger than the limit of 64 MiB"):
        read_case(tmp_path / "case.json")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_keys_and_names_take_either_case_and_either_dash(tmp_path, path):
    text = path.read_text()
    for word in ("format", "found_while_fuzzing", "requires_grad", "ref", "shape", "float32", "int32", "cpu", "store"):
        text = text.replace(f'"{word}"', json.dumps(word.upper().replace("_", "-")))
    text = text.replace('"device_type": "CPU"', '"device_type": "cpu"')  # an op's argument is Python's, and exact
    (tmp_path / "case.json").write_text(text, encoding="utf-16")
    assert dumps(read_case(tmp_path / "case.json")) == dumps(read_case(path))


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


CODE = "__import__('os').system('true')"
ODD = [
    None,
    True,
    -1,
    0.5,
    10**30,
    math.nan,
    "",
    "x y",
    "\ud800",
    CODE,
    "builtins.eval",
    "torch.load",
    {"ref": 1},
    [[]],
    {},
]
EXECUTED = []
WATCHED = ("exec", "compile", "open", "import", "os.system", "subprocess.Popen", "pickle.find_class", "socket.connect")


@pytest.fixture(scope="module")
def watch():
    """An audit hook cannot be removed, so it listens only while the list has something in it."""
    sys.addaudithook(lambda event, arguments: EXECUTED and event in WATCHED and EXECUTED.append(event))
    for path in FILES:  # what loading imports for itself
        read_case(path)


def damaged(data):
    document = json.loads(data.draw(st.sampled_from(FILES)).read_text())
    spots = list(places(document))
    owner, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    other, its_key = spots[data.draw(st.integers(0, len(spots) - 1))]
    how = data.draw(st.sampled_from(["replace", "replace", "transplant", "delete", "bytes"]))
    if how == "delete":
        del owner[key]
    elif how != "bytes":
        owner[key] = data.draw(st.sampled_from(ODD)) if how == "replace" else json.loads(json.dumps(other[its_key]))
    text = json.dumps(document).encode()
    at = data.draw(st.integers(0, len(text)))
    return text[:at] + data.draw(st.binary(max_size=3)) + text[at + 1 :] if how == "bytes" else text


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_damaged_case_loads_or_gives_a_clean_error_and_runs_nothing(watch, data):
    text, saved = damaged(data), None
    EXECUTED.append("listening")
    try:
        with contextlib.suppress(UsageError):
            saved = loads(text)
        assert EXECUTED == ["listening"]
    finally:
        EXECUTED.clear()
    if saved is not None:
        assert dumps(loads(dumps(saved))) == dumps(saved)
        assert sentence(saved) and program_and_results(saved)


def test_format_1_keeps_its_cotangents_and_format_2_its_hash_seed_and_earlier_calls():
    old, new = read_case(FROZEN / "numbers.json").case, read_case(FROZEN.parent / "format-2/earlier-calls.json").case
    assert (old.ramp_cotangents, old.hash_seed, old.earlier) == (True, None, ())
    assert (new.ramp_cotangents, new.hash_seed, [each.calls for each in new.earlier]) == (False, 7, [(30,)])


def test_format_3_keeps_its_layers_weights_and_modes(command):
    folder = FROZEN.parent / "format-3"
    tied, training = (read_case(folder / name).case.program for name in ("layers-and-weights.json", "training.json"))
    assert [each.tolist() for each in run(tied, materialise(tied.calls[0]))[:2]] == [[[[[4.5, 9.0]]]], [4.5]]
    assert 'self.twin.weight = self.block["0"].weight' in str(tied)
    assert [spec.role for spec in tied.state.values()][:3] == ["buffer", "constant", "parameter"]
    run(training, inputs := materialise(training.calls[0]))
    written = {spec.attribute: each.tolist() for spec, each in zip(training.state.values(), inputs[1:], strict=True)}
    assert (written["total"], written["norm.running_mean"]) == ([5, 9, 5], pytest.approx([0.2, 0.4, 0.2]))
    assert [line.split()[0] for line in command("replay", folder).out.splitlines()[:3]] == [
        "SKIPPED",
        "XFAILED",
        "PASSED",
    ]
    fp8 = read_case(folder / "fp8.json").case.program
    assert repr(run(fp8, fp8.example_inputs())[0].tolist()) == repr([224.0, -0.0, math.nan, 2**-10])
