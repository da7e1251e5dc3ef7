"""A stage that is added from outside the package."""

import json

STAGE = """
import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_compiler

from magi_fuzz.stages import STAGES
from magi_fuzz.stages.stage import Stage


class Decomposed(Stage):
    name, compiles_afresh = "decomposed", True

    def hook(self, compiler):
        table = get_decompositions([torch.ops.aten.log_sigmoid_forward])
        return aot_autograd(
            fw_compiler=make_boxed_compiler(compiler), decompositions=table, keep_inference_input_mutations=True
        )


STAGES["decomposed"] = Decomposed()


def run(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.log1p.default):
        node.target = torch.ops.aten.log.default
"""
PROGRAM = """
import torch
def program(x): return torch.nn.functional.logsigmoid(x + 1)
def example_inputs(): return (torch.ones(2),)
"""


def test_a_pass_is_judged_shrunk_and_replayed_on_graphs_that_only_the_new_stage_makes(project, command):
    (project / "mine.py").write_text(STAGE)
    (project / "model.py").write_text(PROGRAM)
    check = "check model.py --pass mine.py:run --backend eager --json summary.json --stage"
    assert command(check, "aten").code == 3
    assert command(check, "decomposed").code == 1
    (finding,) = json.loads((project / "summary.json").read_text())["findings"]
    assert (finding["stage"], finding["ops"], finding["repro_exit_code"]) == ("decomposed", 1, 1)
    assert command("replay").code == 1
