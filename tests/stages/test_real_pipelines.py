"""The stages that only Inductor, or export, can make."""

from dataclasses import replace

import pytest
import torch
from building import at_sizes, parse
from faults import BRANCHING, NEGATION, planted

from magi_fuzz import UsageError, check
from magi_fuzz.trial.verdict import Case, Outcome

INDUCTORS = ["pre-grad", "joint", "post-grad"]
STAGES = [*INDUCTORS, "export"]
# Its forward graph has no negation.
COSINE = parse("return x.cos()", x=torch.tensor([1.0, 2.0], requires_grad=True))


def result(judge, program, name, stage, backend="eager"):
    verdict = judge.real(Case(program, planted(name, stage), backend), check_stability=False)
    return verdict.failure.kind if verdict.failure else verdict.outcome


@pytest.mark.parametrize("stage", STAGES)
def test_a_fault_is_found_and_a_sound_pass_is_not_blamed(judge, stage):
    writing = parse("y.add_(-x); return y * torch.tensor(2.0)", x=[1.0, 2.0], y=[3.0, 4.0])
    assert result(judge, NEGATION, "value_anywhere", stage) == "value"
    assert result(judge, writing, "sound_anywhere", stage) is Outcome.PASSED


@pytest.mark.parametrize("stage", ["joint", "post-grad"])
def test_the_pass_gets_the_backward_graph(judge, stage):
    assert result(judge, COSINE, "value_anywhere", stage) == "gradient"
    assert result(judge, COSINE, "sound_anywhere", stage) is Outcome.PASSED


@pytest.mark.parametrize("stage", INDUCTORS)
def test_the_pass_is_called_on_subgraphs_as_inductor_does(judge, stage):
    assert result(judge, BRANCHING, "value_anywhere", stage) == "value"


def test_one_export_serves_every_size_that_it_accepts():
    graphs = []
    check(at_sizes("return -x", 2, 3, 1), lambda graph: graphs.append(graph), stage="export")
    assert len(graphs) == 2


def test_a_post_grad_graph_is_sorted_before_it_is_judged():
    def out_of_order(graph):
        first, second = (node for node in graph.nodes if node.op == "call_function")
        second.append(first)

    assert check(parse("return x.sin().cos()", x=[1.0]), out_of_order, stage="post-grad")


def test_the_compiled_lane_has_the_pass_at_inductors_hook_with_no_cache():
    seen = []

    def sound(graph):
        seen.append(graph)
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default):
            node.kwargs, node.args = {"mat2": node.args[1]}, node.args[:1]

    # A product needs no C++ kernel.
    program = parse("return x @ x", x=[[1.0, 2.0], [3.0, 4.0]])
    counts = []
    for backend in ("eager", "inductor", "inductor"):
        seen.clear()
        assert check(program, sound, stage="post-grad", backend=backend)
        counts.append(len(seen))
    assert counts[1:] == [counts[0] + 1] * 2


def test_a_backend_without_inductor_is_refused(judge):
    with pytest.raises(UsageError, match="inside Inductor"):
        judge.real(replace(Case(NEGATION, planted("sound_anywhere", "joint")), backend="aot-eager"))
