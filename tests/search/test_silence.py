"""An example on which the pass does not fire is explained."""

import json

import pytest

SOURCE = """
import torch
from magi_fuzz import Target

def run(graph):
    for node in graph.find_nodes(op="call_method", target="reshape"):
        node.target = "view"

def program(x): return x.view(-1)
def example_inputs(): return (torch.ones(2, 2),)

target = Target(run, examples=[(lambda x: x.reshape(-1), example_inputs()), (program, example_inputs())])
picky = Target(run, accepts=lambda gm: False)
"""
FLAGS = "--stage dynamo --backend eager --json summary.json"
CONDITION = 'mine.py:6: `graph.find_nodes(op="call_method", target="reshape")` is always empty'


@pytest.fixture(autouse=True)
def _mine(project):
    (project / "mine.py").write_text(SOURCE)


@pytest.mark.parametrize("start", ["run --example mine.py --cases 1 --workers 1", "check mine.py"])
def test_it_prints_the_graph_and_the_condition(command, start):
    result = command(f"{start} --pass mine.py:run {FLAGS}")
    assert result.code == 3
    assert "did not fire on mine.py" in result.out
    assert ".view(-1)" in result.out
    assert CONDITION in result.out
    assert "--example" not in result.out


def test_of_a_targets_examples_only_the_silent_one_is_explained(command, project):
    assert command(f"run --pass mine.py:target --cases 2 --workers 1 {FLAGS}").code == 0
    (silent,) = json.loads((project / "summary.json").read_text())["targets"][0]["silent_examples"]
    assert (silent["example"], silent["conditions"][0]["line"]) == ("its example 2", "mine.py:6")


def test_it_says_when_the_pass_was_never_called(command):
    assert "`accepts` turned it down" in command(f"check mine.py --pass mine.py:picky {FLAGS}").out
