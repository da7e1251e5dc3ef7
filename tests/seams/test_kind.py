"""A kind of finding that is added from outside the package."""

import json
import subprocess
import sys

import pytest

from magi_fuzz.oracles.kinds import KINDS, Kind, register_kind

REGISTRATION = 'register_kind(Kind("custom-offset", offset_change))'
KIND = f"""
import torch

from magi_fuzz.oracles.kinds import Kind, register_kind


def offset_change(expected, actual):
    if expected.storage_offset() != actual.storage_offset():
        return "starts elsewhere in its storage"


{REGISTRATION}


def shifted_sin(x):
    return torch.stack([x, x]).sin()[1]


def run(graph):
    for node in graph.find_nodes(op="call_method", target="sin"):
        node.op, node.target = "call_function", shifted_sin
"""
PROGRAM = """
import torch
def program(x): return (x + 1).sin()
def example_inputs(): return (torch.ones(2),)
"""


@pytest.fixture
def finding(project, command):
    (project / "mine.py").write_text(KIND)
    (project / "model.py").write_text(PROGRAM)
    result = command("check model.py --pass mine.py:run --stage dynamo --backend eager --json summary.json")
    assert result.code == 1, result.out + result.err
    (found,) = json.loads((project / "summary.json").read_text())["findings"]
    return found


def test_it_is_found_saved_listed_and_replayed(project, command, finding):
    assert (finding["kind"], finding["ops"]) == ("custom-offset", 1)
    script = subprocess.run([sys.executable, finding["repro"]], capture_output=True, text=True)
    assert (script.returncode, "starts elsewhere" in script.stdout) == (1, True)
    assert all(finding["id"] in command(line).out for line in ("corpus list", "corpus list --kind custom-offset"))
    # In a new process, which has not heard of the kind.
    assert subprocess.run([sys.executable, "-m", "magi_fuzz", "replay"], capture_output=True).returncode == 1
    (project / "mine.py").write_text(KIND.replace("torch.stack([x, x]).sin()[1]", "x.sin()"))
    assert command("replay").code == 0


def test_a_case_of_an_unknown_kind_is_an_error(project, command, finding):
    (project / "mine.py").write_text(KIND.replace(REGISTRATION, ""))
    result = command("replay")
    assert (result.code, "its kind is custom-offset, and no file that it names registers" in result.out) == (2, True)
    case = project / finding["case"]
    case.write_text(case.read_text().replace('"custom-offset"', '"valeu"'))
    result = command("replay")
    assert (result.code, "kind is 'valeu', but must be one of value, dtype" in result.out) == (2, True)


def never_differs(expected, actual):
    return None


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (Kind("value", never_differs), "starts with custom-"),
        (Kind("custom-a", lambda expected, actual: None), "a function at the top of a file"),
        (Kind("custom-a", never_differs, is_excused=True), "only a built-in kind"),
    ],
)
def test_a_kind_that_could_not_work_is_refused(kind, complaint):
    with pytest.raises(ValueError, match=complaint):
        register_kind(kind)
    assert KINDS.get(kind.name) != kind
