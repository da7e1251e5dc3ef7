"""A backend from outside the package has capabilities like any other."""

import json

BACKEND = """
import torch

from magi_fuzz.backends.backend import AOT_AUTOGRAD, Backend, Toolchain


class TooLong(Exception):
    pass


def compile_graph(module, example_inputs):
    if len(module.graph.nodes) > 12:
        raise TooLong("it takes only short graphs")
    for node in module.graph.nodes:
        if node.target in ("tanh", torch.tanh):
            node.op, node.target = "call_function", torch.sinh
    module.recompile()
    return module.forward


backend = Backend(load=lambda device: Toolchain(compile_graph, limits=(TooLong,)), layer=AOT_AUTOGRAD)
"""
PROGRAM = """
import torch
def program(x): return {}
def example_inputs(): return (torch.ones(2),)
"""


def checked(project, command, source):
    (project / "mine.py").write_text(BACKEND)
    (project / "model.py").write_text(PROGRAM.format(source))
    code = command("check model.py --backend mine.py:backend --json summary.json").code
    return code, json.loads((project / "summary.json").read_text())


def test_its_fault_is_shrunk_and_placed_in_its_layer(project, command):
    code, summary = checked(project, command, "(x + 1).tanh() * 2")
    (finding,) = summary["findings"]
    assert (code, finding["ops"], finding["layer"], finding["repro_exit_code"]) == (1, 1, "AOTAutograd", 1)


def test_its_limit_is_no_finding_and_no_pass(project, command):
    code, summary = checked(project, command, "x" + ".sin()" * 12)
    assert (code, summary["findings"], summary["reasons"]) == (3, [], {"it takes only short graphs": 1})
