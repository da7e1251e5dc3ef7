"""Each test captures a real graph, rewrites it, and compares it bit for bit with the plain program."""

import math
import operator
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import FakeTensorMode

from magi_fuzz.passes import BUILT_IN, RemoveItem, base
from magi_fuzz.passes.metadata import recorded_value

aten = torch.ops.aten
naive = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "naive_remove_item.py"))["run"]
both_stages = pytest.mark.parametrize("stage", RemoveItem.stages)


@pytest.fixture(autouse=True)
def capture_scalars():
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        yield


def tensor(values, dtype, **options):
    return torch.tensor(values, dtype=dtype, **options)


def floats(dtype=torch.float32, **options):
    return tensor([0.001, -0.0, 3.0, 0.3, math.inf, math.nan], dtype, **options)


def small_int():
    return tensor([100], torch.int8)


def ordinary():
    return floats(), small_int()


def count(module, *targets):
    blocks = [module, *base.nested_blocks(module.graph)]
    return sum(node.target in targets for block in blocks for node in block.graph.nodes)


def items(module):
    return count(module, "item", aten._local_scalar_dense.default)


class MetadataChecker(torch.fx.Interpreter):
    def run_node(self, node):
        value = super().run_node(node)
        if node.op.startswith("call") and isinstance(value, torch.Tensor) and node.target != operator.getitem:
            for recorded in (recorded_value(node), node.meta.get("tensor_meta", value)):
                assert (recorded.shape, recorded.dtype) == (value.shape, value.dtype), node
        return value


def ours(graph):
    before, remove_item = str(graph), RemoveItem()
    was_applicable, items_before = remove_item.is_applicable(graph), items(graph.owning_module)
    assert str(graph) == before
    remove_item(graph)
    graph.lint()
    assert was_applicable == (items(graph.owning_module) < items_before)
    assert not remove_item.is_applicable(graph)


def compile_with(rewrite, program, stage="dynamo", check_metadata=False, dynamic=False):
    """The compiled program, and a list that receives each rewritten module."""
    modules = []

    def compiler(module, _inputs):
        rewrite(module.graph)
        module.recompile()
        modules.append(module)
        run = (lambda *args: MetadataChecker(module).run(*args)) if check_metadata else module.forward
        return run if stage == "dynamo" else make_boxed_func(run)

    backend = compiler if stage == "dynamo" else aot_autograd(fw_compiler=compiler, keep_inference_input_mutations=True)
    torch._dynamo.reset()
    return torch.compile(program, backend=backend, fullgraph=True, dynamic=dynamic), modules


def describe(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    # repr tells -0.0 from 0.0, and one NaN from no other.
    return value.dtype, value.shape, value.stride(), value.requires_grad, repr(value.tolist())


def observe(program, inputs):
    result = program(*inputs)
    if isinstance(result, torch.Tensor) and result.requires_grad:
        result.backward(torch.full_like(result, 0.01))
    return [describe(value) for value in (result, *inputs, *(each.grad for each in inputs))]


def rewritten(program, make_inputs, stage="dynamo", check_metadata=True, dynamic=False):
    """The module after our pass, once it has been shown to behave as it does without the pass."""
    # At aten, torch's own rewriting of float scalars already differs from eager.
    reference = program if stage == "dynamo" else compile_with(lambda graph: None, program, stage)[0]
    expected = observe(reference, make_inputs())
    compiled, modules = compile_with(ours, program, stage, check_metadata, dynamic)
    assert observe(compiled, make_inputs()) == expected
    return modules[0]


def mutates_after_reading(x, s):
    v = s.item()
    s.add_(1)
    return x * v


def scale(x, s):
    return x * s.item()


SIX_FAULTS = {
    "shape": (scale, lambda: (floats(), tensor([[2.0]], torch.float32))),
    "dtype": (scale, lambda: (floats(torch.float16), tensor([2.0], torch.float32))),
    "mutation": (mutates_after_reading, ordinary),
    "wrapping": (lambda x, s: x * (s.item() + 100), ordinary),
    "type": (lambda x, s: s.item() + 1, ordinary),
    "gradient": (scale, lambda: (floats(), tensor([2.0], torch.float32, requires_grad=True))),
}


@pytest.mark.parametrize("fault", SIX_FAULTS)
def test_naive_form_is_wrong_and_ours_is_right(fault):
    program, make_inputs = SIX_FAULTS[fault]
    assert observe(compile_with(naive, program)[0], make_inputs()) != observe(program, make_inputs())
    assert items(rewritten(program, make_inputs)) == (fault == "type")


@both_stages
def test_naive_form_handles_the_easy_case(stage):
    def program(x, s):
        return (x < s.item()) * s.item()

    compiled, modules = compile_with(naive, program, stage)
    assert compiled(tensor([1, 200], torch.int64), tensor([100], torch.int64)).tolist() == [100, 0]
    assert items(modules[0]) == 0


def every_operator(x, s):
    v = s.item()
    arithmetic = [x + v, v + x, x - v, v - x, x * v, v * x, x / v, v / x]
    return torch.stack([*arithmetic, x < v, v <= x, v > x, x >= v, x == v, v != x])


def functions_and_methods(x, s):
    v = s.item()
    functions = [torch.add(x, v, alpha=3), torch.sub(v, x, alpha=2), torch.mul(v, x), torch.div(v, x), torch.rsub(x, v)]
    return torch.stack([*functions, x.div(v, rounding_mode="floor"), x.div(v, rounding_mode=None), x.less(v)])


def python_arithmetic(x, s):
    v = s.item()
    return torch.stack([x * (v * v), x * (3 - v), x * (v / 3), x * (v < 3), x * (2.5 >= v)])  # noqa: SIM300


REWRITES = {
    "operators": (every_operator, ordinary),
    "functions": (functions_and_methods, ordinary),
    "arithmetic": (python_arithmetic, ordinary),
    "two items": (lambda x, s, t: x + s.item() * t.item(), lambda: (*ordinary(), small_int())),
    "bool with its asserts": (scale, lambda: (floats(), tensor([True], torch.bool))),
    "0-d operand": (scale, lambda: (tensor(3, torch.int8), tensor([100], torch.int64))),
    "bool operand": (scale, lambda: (tensor([True], torch.bool), small_int())),
    "empty operand": (scale, lambda: (torch.empty(0, 2), small_int())),
    "transposed operand": (scale, lambda: (floats(torch.float16).view(2, 3).t(), small_int())),
    "out of range": (lambda x, s: x < s.item(), lambda: (tensor([9, 99], torch.uint8), tensor([300], torch.int16))),
    "low precision": (every_operator, lambda: (floats(torch.float16), tensor([70001], torch.int32))),
    "int64 halved": (lambda x, s: x * (s.item() / 2), lambda: (floats(torch.float64), tensor([2**63 - 1], torch.long))),
    "later mutation": (mutates_after_reading, lambda: (tensor([2], torch.int8), small_int())),
}


@both_stages
@pytest.mark.parametrize("name", REWRITES)
def test_rewrites(name, stage):
    assert items(rewritten(*REWRITES[name], stage)) == 0


@pytest.mark.parametrize("value", [-0.0, 1e5, math.nan])
def test_float_scalars_with_low_precision_gradients(value):
    def make_inputs():
        return floats(torch.float16, requires_grad=True), tensor([value], torch.float64)

    for program in (every_operator, python_arithmetic):
        assert items(rewritten(program, make_inputs)) == 0


def wide(value):
    return lambda: (floats(torch.float64), tensor([value], torch.int64))


def checked(x, s):
    v = s.item()
    torch._check(v >= 0)
    return x * v


REFUSALS = {
    "another kind of user": (lambda x, s: x * s.item() + x.clamp(min=s.item()), ordinary),
    "not an input": (lambda x, s: x * (s + 1).item(), ordinary),
    "as alpha": (lambda x, s: torch.add(x, x, alpha=s.item()), ordinary),
    "beyond int64": (lambda x, s: x * (s.item() + 1), wide(2**63 - 1)),
    "may divide by zero": (lambda x, s: x * (1 / s.item()), ordinary),
    "inexact quotient": (lambda x, s: x * (s.item() / 3), wide(2**53 + 1)),
    "real assert": (checked, ordinary),
}


@both_stages
@pytest.mark.parametrize("name", REFUSALS)
def test_refusals(name, stage):
    assert items(rewritten(*REFUSALS[name], stage)) > 0


def restructures_source(x, s):
    v = s.item()
    torch.ops.aten.squeeze_.default(s)
    return x * v


def half_with_gradient():
    return floats(torch.float16, requires_grad=True), tensor([1e5], torch.float32)


@pytest.mark.parametrize(
    ("program", "make_inputs"),
    [
        (lambda x, s: x * (s.item() > 2.0**53), wide(2**53 + 1)),
        (lambda x, s: torch.mul(s.item(), x), half_with_gradient),
        (lambda x, s: (x * s.item()).unsqueeze_(0), ordinary),
        (restructures_source, ordinary),
        (scale, lambda: (floats(), tensor(2.0, torch.float64))),
    ],
    ids=["inexact comparison", "unrounded in backward", "restructured result", "restructured source", "float argument"],
)
def test_refusals_at_dynamo(program, make_inputs):
    assert items(rewritten(program, make_inputs, check_metadata=False)) == 1


def test_keeps_a_number_that_is_saved_for_backward():
    assert items(rewritten(scale, lambda: (floats(requires_grad=True), small_int()), "aten")) == 1


def fake_graph(program, *inputs):
    """A graph on devices that need not exist here."""
    module = torch.fx.symbolic_trace(program)
    with FakeTensorMode():
        x, s = (torch.empty(1, dtype=dtype, device=device) for dtype, device in inputs)
    values = [x, s, None, x]
    for node, value in zip(module.graph.nodes, values, strict=False):
        node.meta["example_value"] = value
    return module


def test_keeps_a_number_that_crosses_devices():
    assert not RemoveItem().is_applicable(fake_graph(scale, (torch.half, "cpu"), (torch.half, "meta")).graph)


def test_widens_addition_and_keeps_rounded_division_off_the_cpu():
    inputs = (torch.half, "meta"), (torch.float32, "meta")
    module = fake_graph(lambda x, s: x + s.item(), *inputs)
    ours(module.graph)
    assert [node.args[1] for node in module.graph.nodes if node.target == "to"] == [torch.float32, torch.half]
    assert not RemoveItem().is_applicable(
        fake_graph(lambda x, s: x.div(s.item(), rounding_mode="floor"), *inputs).graph
    )


def test_keeps_a_number_when_the_recorded_dtype_is_unexpected():
    assert not RemoveItem().is_applicable(fake_graph(scale, (torch.int8, "cpu"), (torch.half, "cpu")).graph)


def test_leaves_a_graph_without_metadata():
    assert not RemoveItem().is_applicable(torch.fx.symbolic_trace(scale).graph)


WRITES = {
    "view": lambda x, s: s.view(1, 1).mul_(2),
    "out": lambda x, s: torch.neg(s, out=s),
    "augmented": lambda x, s: operator.iadd(s, 1),
    "setitem": lambda x, s: s.__setitem__(..., 5),
    "flag": lambda x, s: F.relu(s, inplace=True),
    "positional flag": lambda x, s: F.relu(s, True),
    "aten": lambda x, s: aten.add_.Tensor(s, 1),
    "foreach": lambda x, s: torch._foreach_add_([s], 1),
    "undeclared": lambda x, s: F.batch_norm(x[:3, None], s, torch.ones(1), training=True),
}


def reads_then(write):
    def program(x, s):
        v = s.item()
        write(x, s)
        return x * v

    return program


@pytest.mark.parametrize("write", WRITES)
def test_snapshots_before_a_write(write):
    assert items(rewritten(reads_then(WRITES[write]), lambda: (floats(), tensor([-2.0], torch.float32)))) == 0


def test_takes_no_snapshot_for_a_write_to_an_intermediate():
    assert count(rewritten(reads_then(lambda x, s: (s + 1).mul_(2)), ordinary), torch.clone) == 0


def test_snapshot_covers_inputs_that_first_alias_in_a_later_call():
    compiled, modules = compile_with(ours, reads_then(lambda x, s: x.add_(1)))
    compiled(torch.ones(2), torch.ones(1))
    x = torch.ones(2)
    assert compiled(x, x[:1]).tolist() == [2, 2]
    assert [items(module) for module in modules] == [0]


def test_caller_may_change_the_input_before_backward():
    x, s = torch.ones(2, requires_grad=True), tensor([3.0], torch.float32)
    result = compile_with(ours, scale)[0](x, s)
    s.add_(1)
    result.sum().backward()
    assert x.grad.tolist() == [3, 3]


@both_stages
def test_descends_into_nested_blocks(stage):
    def inner(x, s):
        return torch.cond(s.sum() > 0, scale, lambda x, s: x + s.item(), (x, s))

    def program(x, s):
        return torch.cond(x[0] > 0, inner, lambda x, s: x - s.item(), (x, s))

    module = rewritten(program, ordinary, stage)
    assert items(module) == 0
    assert not any(".item(" in block.code or "_local_scalar" in block.code for block in module.modules())


@both_stages
def test_symbolic_sizes_add_no_guard(stage):
    compiled, modules = compile_with(ours, lambda x, s: s.item() / x, stage, dynamic=True)
    for shape in [(2, 3), (5, 4)]:
        x = torch.full(shape, 3.0, dtype=torch.float16)
        assert describe(compiled(x, small_int())) == describe(100 / x)
    assert [items(module) for module in modules] == [0]


def test_works_in_front_of_another_backend():
    def backend(module, example_inputs):
        RemoveItem()(module.graph)
        module.recompile()
        assert items(module) == 0
        return torch._dynamo.lookup_backend("aot_eager")(module, example_inputs)

    def make_inputs():
        return floats(requires_grad=True), small_int()

    torch._dynamo.reset()
    compiled = torch.compile(python_arithmetic, backend=backend, fullgraph=True)
    assert observe(compiled, make_inputs()) == observe(python_arithmetic, make_inputs())


def test_uuid_follows_the_shared_sources(monkeypatch):
    before = BUILT_IN["remove-item"]().uuid()
    assert RemoveItem().uuid() == before
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"#" * (path.name == "mutations.py"))
    monkeypatch.setattr(base, "_hash_sources", base._hash_sources.__wrapped__)
    assert RemoveItem().uuid() != before
