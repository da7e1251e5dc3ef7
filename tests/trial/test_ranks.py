"""Collectives on several ranks, and compile ranges."""

import contextlib
import subprocess
import sys

import pytest
import torch

import magi_fuzz
from magi_fuzz import FaultFound, Target, import_program
from magi_fuzz.ranks.group import join_group
from magi_fuzz.ranks.inputs import inputs_of_rank
from magi_fuzz.targets.loading import as_pass

aten, c10d = torch.ops.aten, torch.ops._c10d_functional
X = torch.tensor([[1.0, -2.5], [-3.0, 0.3], [0.7, 4.0], [2.0, -0.1]])
FLAGS = "--backend eager --workers 1 --seed 1 --no-cache --max-findings 1"


@pytest.fixture(autouse=True, scope="module")
def group():
    join_group(2)
    yield
    torch.distributed.destroy_process_group()


def reduced(x, reduction="sum"):
    return c10d.wait_tensor(c10d.all_reduce(x, reduction, "0"))


def sharded(x, function):
    part = function(c10d.wait_tensor(c10d.reduce_scatter_tensor(x, "sum", 2, "0")))
    return c10d.wait_tensor(c10d.all_gather_into_tensor(part, 2, "0"))


@torch.library.custom_op("ranked::all_reduce_relu", mutates_args=())
def all_reduce_relu(x: torch.Tensor) -> torch.Tensor:
    return reduced(x).relu()


def verdict(original, rewritten, *inputs, **more):
    """For a pass that puts one function's graph in place of the other's."""

    def swap(gm: torch.fx.GraphModule):
        return torch.fx.experimental.proxy_tensor.make_fx(lambda *given: (rewritten(*given),), tracing_mode="real")(
            *(torch.ones(each.shape) for each in inputs)
        )

    target = Target(swap, stage="aten", ranks=2, waive=["stale-meta", "unstable"], **more)
    try:
        return magi_fuzz.check(import_program(original, *inputs), target)
    except FaultFound as found:
        return str(found).splitlines()[0].partition("at aten, ")[2]


def test_the_inputs_of_a_rank_are_those_that_saved_cases_rely_on():
    given = [torch.tensor([[1.0, 2.0], [4.0, 8.0]]), torch.tensor([0, 1, 2]), torch.ones(2)]
    assert [each.tolist() for each in inputs_of_rank(1, given, replicated={2})] == [[[9, 2], [3, 5]], [2, 0, 1], [1, 1]]


def test_a_sharded_norm_may_rely_on_its_weight_being_replicated():
    assert verdict(lambda x, w: reduced(x) * w, lambda x, w: sharded(x, lambda part: part * w), X, X[0].clone()) is True


def test_each_rank_has_its_own_share_of_a_products_weight():
    def gathered(x):
        return c10d.wait_tensor(c10d.all_gather_into_tensor(x, 2, "0"))

    assert "on rank 0, output 0 is" in verdict(
        lambda x, w: gathered(x) @ w, lambda x, w: gathered(x @ w), X, X[:2].clone()
    )


def test_rounding_is_followed_through_a_collective():
    assert verdict(lambda x: reduced(x) * 0.3, lambda x: reduced(x * 0.3), X) is True
    assert verdict(lambda x: reduced(x)[1:].t() * 0.3, lambda x: reduced(x * 0.3)[1:].t(), X) is True
    assert "output 0 is" in verdict(lambda x: reduced(x)[1:] * 0.3, lambda x: reduced(x * 0.4)[1:], X)


def test_a_custom_op_may_hold_a_collective():
    all_reduce_relu.register_fake(torch.empty_like)
    assert verdict(lambda x: reduced(x).relu(), all_reduce_relu, X) is True
    assert "output 0 is" in verdict(lambda x: reduced(x.relu()), all_reduce_relu, X)


def test_a_reference_may_hold_a_collective():
    calls, op = [], torch.library.custom_op("ranked::fused", torch.neg, mutates_args=(), schema="(Tensor x) -> Tensor")
    op.register_fake(torch.empty_like)
    references = {op: lambda x: calls.append(x) or -reduced(x)}
    assert verdict(lambda x: -reduced(x), op, X, references=references) is True
    assert 0 < len(calls) < 10


def exchanged(x):
    return c10d.wait_tensor(c10d.all_to_all_single(x, [2, 2], [2, 2], "0"))


def backwards(x):
    second = reduced(x, "max")
    return reduced(x) + second


@pytest.mark.parametrize(
    ("original", "rewritten", "title"),
    [
        (reduced, lambda x: x * 2, "on rank 0, output 0 is"),
        (exchanged, torch.clone, "on rank 0, output 0 is"),
        (lambda x: reduced(x).relu(), lambda x: reduced(x.relu()), "on rank 0, output 0 is"),
        (reduced, lambda x: c10d.all_reduce(x, "sum", "0"), "the result of all_reduce is returned with no wait_tensor"),
        (lambda x: -reduced(x), lambda x: -c10d.all_reduce(x, "sum", "0"), "is read by neg before its wait_tensor"),
        (lambda x: (reduced(x), -x)[1], lambda x: -x, "a call of all_reduce was dropped"),
        (lambda x: reduced(x) + reduced(x, "max"), backwards, "collectives were reordered"),
    ],
)
def test_a_collective_that_is_lost_reordered_or_not_waited_for(original, rewritten, title):
    assert title in verdict(original, rewritten, X)


def test_the_script_runs_on_real_processes_until_the_pass_is_mended(project, repository, fuzz, command):
    source = (repository / "examples/inference_engine.py").read_text()
    (project / "engine.py").write_text(source.replace("x, reduction, self.ranks", 'x, "max", self.ranks'))
    _, summary = fuzz(f"--pass engine.py:sequence_parallel --cases 5 {FLAGS}")
    (finding,) = summary["findings"]
    assert (finding["kind"], finding["ops"], finding["repro_exit_code"], command("replay").code) == ("value", 3, 1, 1)
    assert '"gloo"' in (project / finding["repro"]).read_text()
    (project / "engine.py").write_text(source)
    assert subprocess.run([sys.executable, finding["repro"]], capture_output=True).returncode == 0


class ForFewTokens:
    """Wrong outside its range."""

    def __init__(self, start, end):
        self.start, self.end = start, end

    def is_applicable_for_range(self, compile_range):
        return self.start <= compile_range.start and compile_range.end <= self.end

    def __call__(self, graph: torch.fx.Graph):
        for node in graph.find_nodes(op="call_function", target=aten.relu.default):
            if node.meta["val"].dim() == 2:
                with graph.inserting_before(node):
                    node.args = (graph.call_function(aten.slice.Tensor, (node.args[0], 0, 0, self.end)),)


def test_a_graph_is_called_only_with_sizes_in_its_range(tmp_path):
    (tmp_path / "growing.py").write_text(
        "import torch\nDYNAMIC = True\ndef program(x):\n    return x.relu()\n"
        "def earlier_calls():\n    return [(torch.ones(3, 2),)]\ndef example_inputs():\n    return (torch.ones(9, 2),)"
    )
    target = Target(ForFewTokens(1, 4), stage="aten", drops_guards=True)
    assert magi_fuzz.check(import_program(tmp_path / "growing.py"), target)
    assert not magi_fuzz.check(import_program(lambda x: x.relu(), torch.ones(5, 2)), target)


def test_programs_get_as_many_tokens_as_the_pass_needs_and_its_context_is_told():
    ranges = []

    def context(compile_range):
        ranges.append(compile_range)
        return contextlib.nullcontext()

    target = Target(ForFewTokens(512, 1024), stage="aten", gradients=False, context=context)
    assert magi_fuzz.fuzz(target, cases=40, seed=1).decided
    assert any(each.is_single_size() and 512 in each for each in ranges)


OWN_RANK = """
import torch, magi_fuzz
c10d = torch.ops._c10d_functional

def by_all_reduce(graph: torch.fx.Graph):
    for node in graph.find_nodes(op="call_function", target=c10d.reduce_scatter_tensor.default):
        x, reduction, ranks, group = node.args
        rows, rank, (wait,) = x.meta["val"].shape[0] // ranks, torch.distributed.get_rank(), node.users
        with graph.inserting_before(wait):
            whole = graph.call_function(c10d.wait_tensor.default, (node,))
        node.target, node.args, node.meta = c10d.all_reduce.default, (x, reduction, group), {}
        wait.target, wait.args = torch.ops.aten.slice_copy.Tensor, (whole, 0, rank * rows, (rank + 1) * rows)

def scattered(x):
    return c10d.wait_tensor(c10d.reduce_scatter_tensor(x, "sum", 2, "0"))

target = magi_fuzz.Target(by_all_reduce, stage="aten", ranks=2, examples=[(scattered, (torch.arange(4.0),))])
"""


def test_a_pass_that_puts_its_own_rank_in_the_graph_is_undecided_and_not_blamed(project, fuzz):
    (project / "mine.py").write_text(OWN_RANK)
    result, summary = fuzz(f"--pass mine.py:target --cases 1 {FLAGS}")
    assert (result.code, summary["findings"], summary["undecided"]) == (3, [], 1)


def test_a_context_with_no_range_is_entered_once_and_need_not_be_hashable():
    class Entries(list):
        def __call__(self):
            self.append(1)
            return contextlib.nullcontext()

    module = torch.fx.symbolic_trace(torch.nn.ReLU())
    as_pass(Target(lambda graph: None, context=(entries := Entries())))(module)
    assert entries == [1]
    assert as_pass(Target(lambda graph: None, context=torch._C._DisableTorchDispatch))(module) is module
