"""remove-item: compute with an input tensor itself instead of its `.item()`, which waits for the device.

    v = s.item(); x * (v + 100)   ->   x * (s.view(()).to(int64) + 100).to(x.dtype)

The pass first plans a step for each `.item()` and each use of its number, then applies the plans that have no gap.
Each refusal and each repair is a function of its own. The idea is MagiCompiler's.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node
from torch.fx.node import Argument

from magi_fuzz.passes import metadata, python_numbers
from magi_fuzz.passes.base import GraphPass
from magi_fuzz.passes.binary_ops import BinaryOp, parse_binary_op
from magi_fuzz.passes.builder import Builder, value_of
from magi_fuzz.passes.mutations import Mutations
from magi_fuzz.passes.python_numbers import REAL_DTYPES, Number

_ITEM_TARGETS = ("item", torch.ops.aten._local_scalar_dense.default, torch.ops.aten.item.default)
_LOW_PRECISION = (torch.float16, torch.bfloat16)
_LARGEST_EXACT_INT = 2**53


class RemoveItem(GraphPass):
    """Removes `.item()` on a graph input when only arithmetic and comparisons use the number."""

    def would_rewrite(self, graph: Graph, outermost: Graph) -> bool:
        return bool(_plan(graph))

    def rewrite(self, graph: Graph, outermost: Graph) -> bool:
        steps = _plan(graph)
        _Rewriter().apply(steps)
        return bool(steps)


# Steps


@dataclass(frozen=True)
class _Read:
    """`source.item()`"""

    source: Node
    needs_snapshot: bool


@dataclass(frozen=True)
class _NumberOp:
    """An op on Python numbers, which gives the same result on tensors of `dtype`."""

    op: BinaryOp
    dtype: torch.dtype


@dataclass(frozen=True)
class _TensorOp:
    """An op on a tensor and a number, which torch promotes to `dtype`."""

    op: BinaryOp
    dtype: torch.dtype
    number_is_left: bool


@dataclass(frozen=True)
class _ProvenAssert:
    """A runtime assert that cannot fail."""


_Step = _Read | _NumberOp | _TensorOp | _ProvenAssert


# Refusals


def _stays_in_int64(*numbers: Number) -> bool:
    """Python's ints grow where a tensor's wrap."""
    return all(number.kind is float or -(2**63) <= number.low <= number.high < 2**63 for number in numbers)


def _cannot_divide_by_zero(op: BinaryOp, divisor: Number) -> bool:
    """Python raises ZeroDivisionError where a tensor gives infinity."""
    return op.name != "div" or divisor.low > 0 or divisor.high < 0


def _divides_exactly_in_float64(op: BinaryOp, left: Number, right: Number) -> bool:
    """Python rounds the quotient of two ints once; a tensor rounds each operand first."""
    if op.name != "div" or float in (left.kind, right.kind):
        return True
    divisor_is_power_of_two = right.constant is not None and abs(int(right.constant)).bit_count() == 1
    return divisor_is_power_of_two or max(left.magnitude, right.magnitude) <= _LARGEST_EXACT_INT


def _compares_exactly_in_float64(op: BinaryOp, left: Number, right: Number) -> bool:
    """Python compares an int with a float exactly. Rounding the int is harmless while either of them is small."""
    if not op.is_comparison or (left.kind is float) == (right.kind is float):
        return True
    return left.magnitude < _LARGEST_EXACT_INT or right.magnitude < _LARGEST_EXACT_INT


def _always_holds(condition: Number) -> bool:
    """Only an assert that cannot fail may go, such as Dynamo's `0 <= v <= 1` on a bool."""
    return condition.constant == 1


def _is_on_device(tensor: FakeTensor, device: torch.device) -> bool:
    """A number combines with a tensor on any device, and a tensor does not."""
    return tensor.device == device


def _metadata_is_current(node: Node, mutations: Mutations) -> bool:
    return not mutations.is_restructured(node)


def _gives_recorded_dtype(step: _TensorOp, result: FakeTensor) -> bool:
    """Autocast, or a default dtype set inside the graph, promotes in ways that this pass does not model."""
    return result.dtype == (torch.bool if step.op.is_comparison else step.dtype)


def _backward_sees_same_number(step: _TensorOp, result: FakeTensor) -> bool:
    """On a CPU, low-precision `torch.mul(v, x)` rounds `v` on the way forward but not on the way back."""
    is_number_times_tensor = step.op.name == "mul" and step.number_is_left
    is_rounded = step.dtype in _LOW_PRECISION and not _needs_opmath(step, result)
    return not (is_number_times_tensor and is_rounded and result.requires_grad)


def _rounds_same_quotient(step: _TensorOp, result: FakeTensor) -> bool:
    """A GPU divides by a number by multiplying by its reciprocal, and rounding to an integer magnifies that."""
    return result.device.type == "cpu" or "rounding_mode" not in step.op.keywords or not step.dtype.is_floating_point


def _is_dynamic_float_argument(item: Node) -> bool:
    """Dynamo passes a float as a 0-d CPU tensor, and recompiles for each value if its `.item()` is gone."""
    value = metadata.recorded_value(item)
    return isinstance(value, torch.SymFloat) and value.node.has_hint()


def _shared_symbol(item: Node) -> Hashable:
    """Repeated `.item()` calls share a symbol that only the first binds, so they stay or go together."""
    value = metadata.recorded_value(item)
    return value.node.expr if isinstance(value, torch.types.py_sym_types) else item


# Repairs


def _is_overwritten_later(item: Node, mutations: Mutations) -> bool:
    """The number keeps the value that the tensor had when it was read."""
    return mutations.writes_an_input_after(item)


def _may_be_saved_for_backward(item: Node) -> bool:
    """Autograd would hold the input itself, which the caller is free to change before the backward pass."""
    results = map(metadata.recorded_tensor, item.users)
    return any(result is not None and result.requires_grad for result in results)


def _needs_detach(source: FakeTensor) -> bool:
    """No gradient flows through a number. ATen graphs do not always record `requires_grad`, so go by the dtype."""
    return source.dtype.is_floating_point


def _needs_reshape(source: FakeTensor) -> bool:
    """A number adds no dimensions to the result."""
    return source.dim() > 0


def _python_arithmetic_dtype(op: BinaryOp, left: Number, right: Number) -> torch.dtype:
    """Python computes in full width, however narrow the tensor was."""
    return torch.float64 if python_numbers.is_float_arithmetic(op.name, left, right) else torch.int64


def _promotion_dtype(op: BinaryOp, tensor: FakeTensor, number: Number) -> torch.dtype:
    """A 0-d tensor promotes more strongly than a number, so it is cast to the dtype that the number would get."""
    dtype = python_numbers.promoted_dtype(tensor.dtype, number)
    is_true_division = op.name == "div" and "rounding_mode" not in op.keywords
    return torch.get_default_dtype() if is_true_division and not dtype.is_floating_point else dtype


def _is_reflected(op: BinaryOp) -> bool:
    """`v + x`, `v * x` and `v < x` run as `x + v`, `x * v` and `x > v`."""
    return op.is_operator and op.name not in ("sub", "div")


def _is_reciprocal_times_number(step: _TensorOp) -> bool:
    """`v / x` runs as `x.reciprocal() * v`, which rounds twice and overflows elsewhere than a division."""
    return step.op.name == "div" and step.op.is_operator and step.number_is_left


def _needs_opmath(step: _TensorOp, result: FakeTensor) -> bool:
    """Low-precision kernels keep a number in float32: on a CPU to multiply or divide by it, on a GPU to add it too."""
    if step.dtype not in _LOW_PRECISION or step.op.is_comparison:
        return False
    return result.device.type != "cpu" or (step.op.name in ("mul", "div") and not step.number_is_left)


# Planning


def _input_read_by(node: Node) -> Node | None:
    """`s`, if the node is `s.item()` and `s` is a graph input."""
    if node.op not in ("call_function", "call_method") or node.target not in _ITEM_TARGETS or not node.args:
        return None
    source = node.args[0]
    return source if isinstance(source, Node) and source.op == "placeholder" else None


def _parse_conversion(node: Node) -> BinaryOp | None:
    """The conversions that tracing inserts, as the multiplications that have the same result."""
    if node.target is torch.sym_float:
        return BinaryOp("mul", node.args[0], 1.0, {}, is_operator=True)
    if node.target is torch.sym_ite and node.args[1:] == (1, 0):
        return BinaryOp("mul", node.args[0], node.args[1], {}, is_operator=True)
    return None


def _plan(graph: Graph) -> dict[Node, _Step]:
    """The steps to apply, in graph order."""
    return _Planner(graph).plan() if any(map(_input_read_by, graph.nodes)) else {}


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._mutations = Mutations(graph)
        self._numbers: dict[Node, Number] = {}
        self._devices: dict[Node, torch.device] = {}

    def plan(self) -> dict[Node, _Step]:
        steps: dict[Node, _Step] = {}
        refused: list[Hashable] = []
        ties: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for node in self._graph.nodes:
            tied: list[Hashable] = [operand for operand in node.all_input_nodes if operand in self._numbers]
            if tied:
                step = self._plan_use(node)
            elif node.target in _ITEM_TARGETS:
                step, tied = self._plan_read(node), [_shared_symbol(node)]
            else:
                continue
            if step is None:
                refused += tied
                continue
            steps[node] = step
            for other in tied:
                ties[node].append(other)
                ties[other].append(node)
        # One use that needs the number keeps the synchronisation, and then nothing is gained by changing the rest.
        while refused:
            key = refused.pop()
            refused += ties.pop(key, ())
            if isinstance(key, Node):
                steps.pop(key, None)
        return steps

    def _plan_read(self, item: Node) -> _Read | None:
        source = _input_read_by(item)
        tensor = metadata.recorded_tensor(source)
        if source is None or tensor is None or tensor.dtype not in REAL_DTYPES:
            return None
        if _is_dynamic_float_argument(item) or not _metadata_is_current(source, self._mutations):
            return None
        self._numbers[item] = python_numbers.item_of(tensor.dtype)
        self._devices[item] = tensor.device
        return _Read(source, _is_overwritten_later(item, self._mutations) or _may_be_saved_for_backward(item))

    def _plan_use(self, node: Node) -> _Step | None:
        if node.target is torch.ops.aten._assert_scalar.default:
            condition = self._number(node.args[0])
            return _ProvenAssert() if condition is not None and _always_holds(condition) else None
        op = parse_binary_op(node) or _parse_conversion(node)
        if op is None:
            return None
        left, right = self._number(op.left), self._number(op.right)
        if left is not None and right is not None:
            return self._plan_number_op(node, op, left, right)
        return self._plan_tensor_op(node, op)

    def _plan_number_op(self, node: Node, op: BinaryOp, left: Number, right: Number) -> _NumberOp | None:
        result = python_numbers.result_of(op.name, left, right)
        device, *other_devices = (self._devices[operand] for operand in node.all_input_nodes)
        is_sound = (
            op.is_operator  # `torch.add(v, w)` makes a tensor, on the default device.
            and all(other == device for other in other_devices)
            and _stays_in_int64(left, right, result)
            and _cannot_divide_by_zero(op, right)
            and _divides_exactly_in_float64(op, left, right)
            and _compares_exactly_in_float64(op, left, right)
        )
        if not is_sound:
            return None
        self._numbers[node], self._devices[node] = result, device
        return _NumberOp(op, _python_arithmetic_dtype(op, left, right))

    def _plan_tensor_op(self, node: Node, op: BinaryOp) -> _TensorOp | None:
        if self._number(op.left) is not None and _is_reflected(op):
            op = op.swapped()
        number_is_left = self._number(op.left) is not None
        number, other = (op.left, op.right) if number_is_left else (op.right, op.left)
        tensor, result = metadata.recorded_tensor(other), metadata.recorded_tensor(node)
        if tensor is None or result is None or tensor.dtype not in REAL_DTYPES:
            return None
        assert isinstance(number, Node)
        step = _TensorOp(op, _promotion_dtype(op, tensor, self._numbers[number]), number_is_left)
        is_sound = (
            _is_on_device(tensor, self._devices[number])
            and _metadata_is_current(node, self._mutations)
            and _gives_recorded_dtype(step, result)
            and _backward_sees_same_number(step, result)
            and _rounds_same_quotient(step, result)
        )
        return step if is_sound else None

    def _number(self, argument: Argument) -> Number | None:
        return self._numbers.get(argument) if isinstance(argument, Node) else python_numbers.literal(argument)


# Rewriting


class _Rewriter:
    def __init__(self) -> None:
        # The 0-d tensor that holds each number exactly, and its casts, made on first use.
        self._tensors: dict[Node, Node] = {}
        self._casts: dict[tuple[Node, torch.dtype], Node] = {}

    def apply(self, steps: dict[Node, _Step]) -> None:
        needed = self._needed_numbers(steps)
        for node, step in steps.items():
            if isinstance(step, _TensorOp):
                self._rewrite_tensor_op(Builder(node), step, value_of(node))
            elif isinstance(step, _Read) and node in needed:
                self._tensors[node] = self._read(Builder(node), step)
            elif isinstance(step, _NumberOp) and node in needed:
                self._tensors[node] = self._compute(Builder(node), step)
        for node, step in reversed(steps.items()):
            if not isinstance(step, _TensorOp):
                node.graph.erase_node(node)

    @staticmethod
    def _needed_numbers(steps: dict[Node, _Step]) -> set[Node]:
        """The numbers that reach a tensor op, as opposed to an assert or nothing."""
        needed: set[Node] = set()
        for node, step in reversed(steps.items()):
            if isinstance(step, _TensorOp) or node in needed:
                needed.update(node.all_input_nodes)
        return needed

    def _read(self, builder: Builder, step: _Read) -> Node:
        node, source = step.source, value_of(step.source)
        if _needs_detach(source):
            node = builder.call("detach", node, value=metadata.detached_view(source, source.shape, source.stride()))
        if _needs_reshape(source):
            node = builder.call("view", node, (), value=metadata.detached_view(source, (), ()))
        if step.needs_snapshot:
            node = builder.call("clone", node, value=metadata.fresh_scalar(source, source.dtype))
        return node

    def _compute(self, builder: Builder, step: _NumberOp) -> Node:
        op, dtype = step.op, step.dtype
        if not isinstance(op.left, Node) and _is_reflected(op):
            op = op.swapped()
        beside = value_of(self._tensors[cast(Node, op.left if isinstance(op.left, Node) else op.right)])

        def operand(argument: Argument, may_be_literal: bool) -> Argument:
            if isinstance(argument, Node):
                return self._as_tensor(builder, argument, dtype)
            constant = (float if dtype.is_floating_point else int)(cast(float, argument))
            if may_be_literal:
                return constant
            value = metadata.fresh_scalar(beside, dtype)
            return builder.call("scalar_tensor", constant, dtype=dtype, device=beside.device, value=value)

        # A GPU would turn division by a literal into an inexact multiplication.
        left, right = operand(op.left, False), operand(op.right, op.name != "div")
        value = metadata.fresh_scalar(beside, torch.bool if op.is_comparison else dtype)
        return builder.call(op.name, left, right, value=value)

    def _rewrite_tensor_op(self, builder: Builder, step: _TensorOp, result: FakeTensor) -> None:
        if _is_reciprocal_times_number(step):
            reciprocal = builder.call("reciprocal", step.op.right, value=metadata.fresh_like(result, step.dtype))
            step = _TensorOp(replace(step.op, name="mul", left=reciprocal, right=step.op.left), step.dtype, False)
        op, order = step.op, -1 if step.number_is_left else 1
        tensor, number = (op.left, op.right)[::order]
        assert isinstance(number, Node)
        if not _needs_opmath(step, result):
            builder.become(op.name, *(tensor, self._as_tensor(builder, number, step.dtype))[::order], **op.keywords)
            return
        wide = builder.call("to", tensor, torch.float32, value=metadata.fresh_like(result, torch.float32))
        operands = (wide, self._as_tensor(builder, number, torch.float32))[::order]
        wide = builder.call(op.name, *operands, value=metadata.fresh_like(result, torch.float32), **op.keywords)
        builder.become("to", wide, step.dtype)

    def _as_tensor(self, builder: Builder, number: Node, dtype: torch.dtype) -> Node:
        tensor = self._tensors[number]
        if value_of(tensor).dtype == dtype:
            return tensor
        if (number, dtype) not in self._casts:
            value = metadata.fresh_scalar(value_of(tensor), dtype)
            self._casts[number, dtype] = builder.call("to", tensor, dtype, value=value)
        return self._casts[number, dtype]
