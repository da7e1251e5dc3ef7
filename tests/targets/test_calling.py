"""Each way of writing a pass gets the argument that it expects, and has its result used."""

import operator

import pytest
import torch
from faults import NEGATION
from torch._inductor import pattern_matcher
from torch._inductor.custom_graph_pass import CustomGraphModulePass, CustomGraphPass
from torch._inductor.virtualized import V
from torch.fx import Graph, GraphModule
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from magi_fuzz import FaultFound, Target, UsageError, check
from magi_fuzz.targets.loading import as_pass


def spoil(graph):
    assert isinstance(graph, Graph) and graph.owning_module is not None and V.fake_mode is not None
    for node in graph.find_nodes(op="call_function", target=operator.neg):
        node.target = torch.abs


def spoiled_copy(graph):
    copy = GraphModule(graph.owning_module, Graph())
    copy.graph.output(copy.graph.graph_copy(graph, {}))
    spoil(copy.graph)
    return copy


def annotated(anything: GraphModule):
    spoil(anything.graph)


class Inductors(CustomGraphPass):
    def __call__(self, anything):
        spoil(anything)

    def uuid(self):
        return None


class OfModules(CustomGraphModulePass):
    def __call__(self, anything):
        spoil(anything.graph)

    def uuid(self):
        return None


class Based(PassBase):
    def call(self, graph_module):
        return PassResult(spoiled_copy(graph_module.graph), modified=False)


class Choosy(Inductors):
    def __init__(self, applies):
        self.applies = applies

    def is_applicable(self, graph, shape=None):
        return self.applies and isinstance(graph, Graph)


def patterns():
    found = pattern_matcher.PatternMatcherPass()
    negation = pattern_matcher.CallFunction(operator.neg, pattern_matcher.Arg())
    pattern_matcher.register_graph_pattern(negation, pass_dict=found)(lambda match, x: spoil(match.graph))
    return found


CONVENTIONS = {
    "in place": spoil,
    "by name": lambda gm: spoil(gm.graph),
    "by annotation": annotated,
    "a new graph": lambda graph: spoiled_copy(graph).graph,
    "a new module": spoiled_copy,
    "a false flag": lambda graph: spoil(graph) or False,
    "a module and a flag": lambda graph: (spoiled_copy(graph), True),
    "a class": Inductors,
    "an instance": Inductors(),
    "CustomGraphModulePass": OfModules,
    "PassBase": Based,
    "PatternMatcherPass": patterns(),
    "its apply": patterns().apply,
    "applicable": Choosy(True),
    "is_inference": lambda graph, is_inference: is_inference and spoil(graph),
    "example_inputs": lambda gm, example_inputs: example_inputs[0].shape == (2,) and spoil(gm.graph),
    "declared": Target(lambda anything: spoil(anything.graph), takes="module"),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_its_edit_is_judged(name):
    with pytest.raises(FaultFound) as found:
        check(NEGATION, CONVENTIONS[name], stage="dynamo")
    assert found.value.kind == "value"


@pytest.mark.parametrize("target", [Choosy(False), lambda graph: True], ids=["not applicable", "a true flag"])
def test_firing_is_judged_from_the_graph(target):
    assert check(NEGATION, target, stage="dynamo") is False


def test_an_unclear_convention_is_named_with_its_remedy():
    def unclear(thing):
        spoil(thing.graph)

    assert "takes='module'" in as_pass(unclear).doubt
    assert as_pass(spoil).doubt is None
    with pytest.raises(UsageError, match="uses it as a GraphModule; annotate"):
        check(NEGATION, unclear, stage="dynamo")


@pytest.mark.parametrize(
    ("target", "remedy"), [(lambda graph, config: None, "args="), (Choosy, "factory="), (3, "cannot be called")]
)
def test_a_pass_that_needs_more_says_how_to_give_it(target, remedy):
    with pytest.raises(UsageError, match=remedy):
        check(NEGATION, target, stage="dynamo")
