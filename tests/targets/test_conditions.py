import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from magi_fuzz.targets.conditions import ConditionWatch
from magi_fuzz.targets.dictionary import read_dictionary
from tests.support.retracing import RetracingPass

aten = torch.ops.aten


def can_fuse(node):
    if len(node.users) > 1:
        return False
    return node.meta["val"].dim() == 1 and node.meta["val"].dtype == torch.float16 and not node.kwargs


def fuse(gm):
    found = []
    for node in gm.graph.nodes:
        if node.name == "never":
            continue
        if node.op != "call_function" or node.target != aten.relu.default:
            continue
        if node.args[0].target == aten.neg.default and can_fuse(node.args[0]):
            found.append(node)
    for node in found:
        gm.graph.erase_node(node)
    if found:
        gm.recompile()


class Means(RetracingPass):
    def call_operator(self, op, args, kwargs, meta):
        if op != aten.mean.dim:
            return super().call_operator(op, args, kwargs, meta)
        return super().call_operator(aten.sum.dim_IntList, args, kwargs, meta)


def collects(gm):
    for node in [node for node in gm.graph.nodes if node.target == aten.cat.default]:
        gm.graph.erase_node(node)


@pytest.mark.parametrize(
    ("run", "program", "expected"),
    [
        (fuse, lambda x: x.sin(), ["node.target != aten.relu.default is always true"]),
        (fuse, lambda x: x.sin().relu(), ["node.args[0].target == aten.neg.default is never true"]),
        (
            fuse,
            lambda x: x.neg().relu(),
            ["can_fuse(node.args[0]) is never true", 'node.meta["val"].dtype == torch.float16 is never true'],
        ),
        (Means(), lambda x: x.mean(), ["op != aten.mean.dim is always true"]),
        (collects, lambda x: x.sin(), ["node.target == aten.cat.default is never true"]),
    ],
)
def test_it_names_the_furthest_condition_and_not_what_follows_from_it(run, program, expected):
    module, watch = make_fx(program)(torch.ones(2)), ConditionWatch(read_dictionary([run]))
    with watch:
        run(module)
    assert [f"{each.text} {each.outcome}" for each in watch.conditions()] == expected
