"""The reference: runs a kernel on NumPy, and refuses what a GPU would leave undefined."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from magi_fuzz.kir import nodes
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.kir.nodes import Buffer, Scope

Buffers = dict[str, NDArray[Any]]

_DTYPES = {"int32": np.int32, "int64": np.int64, "float32": np.float32, "bool": np.bool_}
_MOST_STEPS, _MOST_STRICT_STEPS = 50_000, 2_000
# Floats that are sixteenths up to 1,024 add up exactly in float32, in any order, over any block.
_LARGEST_EXACT, _EXACT_STEP = 1024, 1 / 16


class KernelFault(Exception):
    """`cause` is `bounds`, `division`, `overflow`, `race`, `endless` or `inexact`."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


def _remainder(left: Any, right: Any) -> Any:
    if not right.all():
        raise KernelFault("divides by zero", "division")
    if ((right == -1) & (left == np.iinfo(left.dtype).min)).any():
        raise KernelFault("divides the lowest integer by -1", "division")
    return np.fmod(left, right)


_UNARY: dict[str, Callable[[Any], Any]] = {"neg": operator.neg, "abs": abs, "not": operator.invert}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "xor", *nodes.COMPARISONS)},
    "and": operator.and_,
    "or": operator.or_,
    "min": np.minimum,
    "max": np.maximum,
    "rem": _remainder,
    "div": lambda left, right: (left - _remainder(left, right)) // right,
}
_REDUCTIONS: dict[str, Any] = {"sum": np.add, "min": np.minimum, "max": np.maximum}


class Machine:
    """A launch in progress, on which more statements can be run.

    `strict` also refuses what could give another result on a GPU or in another order of arithmetic: a float that is not
    exact, and a load of what another program stores. `wide` computes floats in float64.
    """

    def __init__(self, launch: Launch, strict: bool = False, wide: bool = False) -> None:
        self._strict, self._steps_left = strict, _MOST_STRICT_STEPS if strict else _MOST_STEPS
        self._dtypes: dict[str, Any] = _DTYPES | {"float32": np.float64} if wide else _DTYPES
        self._lanes = np.arange(launch.kernel.block, dtype=np.int32)
        self.buffers: Buffers = {}
        scalars: dict[Any, Any] = {}
        for parameter in launch.kernel.parameters:
            given = launch.arguments[parameter.name]
            if isinstance(parameter, Buffer):
                self.buffers[parameter.name] = self._exact(np.array(given, self._dtypes[parameter.dtype]))
            else:
                scalars[parameter.name] = self._exact(self._dtypes[parameter.type.dtype](given))
        # Each program's variables by name, and its ids by axis.
        self._frames = [
            scalars | dict(enumerate(map(np.int32, ids)))
            for ids in itertools.product(*map(range, (*launch.grid, 1, 1)[:3]))
        ]
        # (buffer, program): the elements that it has touched
        self._loaded: dict[tuple[str, int], frozenset[int]] = {}
        self._stored: dict[tuple[str, int], frozenset[int]] = {}

    def fork(self) -> Machine:
        twin = copy.copy(self)
        twin.buffers = {name: values.copy() for name, values in self.buffers.items()}
        twin._frames = [frame.copy() for frame in self._frames]
        twin._loaded, twin._stored = self._loaded.copy(), self._stored.copy()
        return twin

    def run(self, scope: Scope) -> None:
        with np.errstate(all="ignore"):
            for self._program, self._frame in enumerate(self._frames):  # noqa: B020
                self._run_scope(scope)
        for (name, program), stored in self._stored.items():
            for verb, touched in (("stores to", self._stored), ("loads", self._loaded)):
                for other in range(len(self._frames)):
                    if other != program and (shared := stored.intersection(touched.get((name, other), ()))):
                        raise KernelFault(f"{verb} {name}[{min(shared)}], which another program stores to", "race")

    def _run_scope(self, scope: Scope) -> None:
        self._steps_left -= len(scope) + 1
        if self._steps_left < 0:
            raise KernelFault("runs for too many steps", "endless")
        for statement in scope:
            if isinstance(statement, nodes.Store):
                self._store(statement)
            elif isinstance(statement, nodes.ForLoop):
                self._loop(statement)
            elif isinstance(statement, nodes.IfThenElse):
                self._run_scope(statement.then_body if self._value(statement.condition) else statement.else_body)
            else:
                self._frame[statement.var.name] = self._value(statement.value)

    def _loop(self, loop: nodes.ForLoop) -> None:
        indices = range(self._value(loop.start), self._value(loop.stop), loop.step)
        if indices and not -(2**31) <= indices[-1] + loop.step < 2**31:
            raise KernelFault(f"steps {loop.var.name} beyond int32", "overflow")
        for index in indices:
            self._frame[loop.var.name] = np.int32(index)
            self._run_scope(loop.body)

    def _value(self, node: Any) -> Any:
        kind = type(node)
        if kind is nodes.Var:
            return self._frame[node.name]
        if kind is nodes.Binary:
            result = _BINARY[node.op](self._value(node.left), self._value(node.right))
        elif kind is nodes.Const:
            result = self._dtypes[node.dtype](node.value)
        elif kind is nodes.Lanes:
            return self._lanes
        elif kind is nodes.Load:
            return self._load(node)
        elif kind is nodes.ProgramId:
            return self._frame[node.axis]
        elif kind is nodes.Select:
            return np.where(self._value(node.condition), self._value(node.if_true), self._value(node.if_false))[()]
        elif kind is nodes.Unary:
            return _UNARY[node.op](self._value(node.operand))
        elif kind is nodes.Splat:
            return self._value(node.operand).repeat(len(self._lanes))
        elif kind is nodes.Cast:
            result = self._value(node.operand).astype(self._dtypes[node.dtype])
        else:
            block = self._value(node.operand)
            result = _REDUCTIONS[node.op].reduce(block, dtype=block.dtype)
        return self._exact(result) if self._strict else result

    def _exact(self, result: Any) -> Any:
        if self._strict and result.dtype.kind == "f":
            for value in result.tolist() if result.ndim else (float(result),):
                if value % _EXACT_STEP or not -_LARGEST_EXACT <= value <= _LARGEST_EXACT:
                    raise KernelFault(f"meets the float {value}, which rounding could change", "inexact")
        return result

    def _touch(self, name: str, index: Any, is_store: bool) -> None:
        elements, size = index.tolist() if index.ndim else [int(index)], len(self.buffers[name])
        if elements and (min(elements) < 0 or max(elements) >= size):
            outside = next(element for element in elements if not 0 <= element < size)
            verb = "stores to" if is_store else "loads"
            raise KernelFault(f"{verb} {name}[{outside}], outside a buffer of {size}", "bounds")
        if is_store and len(set(elements)) < len(elements):
            raise KernelFault(f"stores to one element of {name} from two lanes", "race")
        if len(self._frames) > 1 and (is_store or self._strict):
            touched, key = self._stored if is_store else self._loaded, (name, self._program)
            touched[key] = touched.get(key, frozenset()).union(elements)

    def _load(self, load: nodes.Load) -> Any:
        name, index = load.buffer.name, self._value(load.index)
        if load.mask is not None:
            mask, other = self._value(load.mask), self._value(load.other)
            if mask.ndim or not mask:
                result = other.repeat(len(index)) if index.ndim > other.ndim else other.copy()
                if mask.ndim:
                    self._touch(name, index := index[mask], is_store=False)
                    result[mask] = self.buffers[name][index]
                return result
        self._touch(name, index, is_store=False)
        return self.buffers[name][index]

    def _store(self, store: nodes.Store) -> None:
        index, value = self._value(store.index), self._value(store.value)
        if store.mask is not None:
            mask = self._value(store.mask)
            if mask.ndim:
                index, value = index[mask], value[mask] if value.ndim else value
            elif not mask:
                return
        self._touch(store.buffer.name, index, is_store=True)
        self.buffers[store.buffer.name][index] = value


def run(launch: Launch, *, strict: bool = False, wide: bool = False) -> Buffers:
    """The buffers after a launch of a kernel that verifies. Raises KernelFault. The options are those of `Machine`."""
    machine = Machine(launch, strict, wide)
    machine.run(launch.kernel.body)
    return machine.buffers
